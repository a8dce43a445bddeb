"""Requests that a step sends to a model through a client of its own, such as the openai SDK."""
