"""Saves the records that this process has used, as a recording to commit."""

from __future__ import annotations

from pathlib import Path

from flownb.core.errors import UsageError
from flownb.core.system.files import write_atomically
from flownb.recording.recording import Recording
from flownb.recording.records import used
from flownb.recording.stores.lines import as_lines


def save_used(path: Path) -> int:
    """Write the records to a JSON Lines file, and return their number."""
    if path.suffix.lower() != ".jsonl":
        raise UsageError(f"Calls are saved as JSON Lines. Name the file {path.with_suffix('.jsonl')}.")
    target = Recording(path).path  # raises if the file exists and is not a recording
    stores = sorted((used.stores or {}).items())
    records = [record for key, store in stores for record in store.records(key) if record.key == key]
    if not records:
        raise UsageError("This kernel has used no recorded call yet, so nothing was saved. Run the steps first.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(target, as_lines(sorted(records, key=lambda record: record.at)))
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}. Choose another place.") from None
    return len(records)
