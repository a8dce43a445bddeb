"""What the user wrote in a notebook: its cells, steps, flags and statements. The notebook and export both read it."""
