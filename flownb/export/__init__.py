"""From a notebook to a module that is checked to behave like it."""
