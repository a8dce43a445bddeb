"""`batch.shares`: what share of a table has each value, corrected by a sample of right answers."""
