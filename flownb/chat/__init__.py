"""Conversations: chat steps, sessions and their stores, and HTTP."""
