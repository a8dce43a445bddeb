from pathlib import Path

import pytest


@pytest.fixture(params=["r.db", "r.jsonl"])
def path(request):
    """Where a recording will be, in each of its forms."""
    return Path(request.param)
