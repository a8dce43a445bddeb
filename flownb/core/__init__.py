"""The runner and what it passes around. It imports no third-party library until one is needed."""
