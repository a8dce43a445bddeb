"""Conversations: chat steps, sessions and their stores. Start at `service.py`, which takes one turn of a session."""
