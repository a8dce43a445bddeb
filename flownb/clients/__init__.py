"""Records, prices and paces the requests that a step sends through a client of its own, such as the openai SDK."""
