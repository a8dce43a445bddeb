"""A flow over a table: `map`, `estimate` and `compare`, and the files that tables come in."""
