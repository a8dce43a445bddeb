"""The recording: stored model calls, vectors, cached results and effects, so that none is paid for or done twice."""
