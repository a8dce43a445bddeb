"""Tables in files: CSV, JSON Lines, Parquet and xlsx."""
