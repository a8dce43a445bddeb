"""A batch's results: its rows as a frame, its summary, and what changed since another."""
