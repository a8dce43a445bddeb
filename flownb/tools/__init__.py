"""Python functions as tools: marks, schemas, arguments and calls."""
