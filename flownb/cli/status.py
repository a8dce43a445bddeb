"""Exit statuses."""

COMPLETE = 0
FAILED = 1
WRONG_USAGE = 2
STOPPED = 3
