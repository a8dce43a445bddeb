"""The runner and what it passes around. Standard library only."""
