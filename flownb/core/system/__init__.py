"""Plumbing that knows nothing of flows: files, databases, locks, threads, coroutines, extras and secrets."""
