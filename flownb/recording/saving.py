"""Saves the records that this process has used, as a recording to commit."""

from __future__ import annotations

from pathlib import Path

from flownb.core.errors import UsageError
from flownb.recording.recording import Recording
from flownb.recording.records import used


def save_used(path: Path) -> int:
    """Add the records that a JSON Lines file lacks, and return their number. Its lines may be another person's."""
    if path.suffix.lower() != ".jsonl":
        raise UsageError(f"Calls are saved as JSON Lines. Name the file {path.with_suffix('.jsonl')}.")
    target = Recording(path).open()  # raises if the file exists and is not a recording
    stores = sorted((used.stores or {}).items())
    records = [record for key, store in stores for record in store.records(key) if record.key == key]
    if not records:
        raise UsageError("This kernel has used no recorded call yet, so nothing was saved. Run the steps first.")
    new = [record for record in records if target.get(record.key) != record.answer]
    if new:
        target.put_all(sorted(new, key=lambda record: record.at))
    return len(new)
