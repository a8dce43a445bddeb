"""`improve`: searches for a better prompt, and tests the winner on rows that the search never saw."""
