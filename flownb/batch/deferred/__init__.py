"""`map(defer=True)`: the rows' requests go to the provider's batch service, in rounds.

`rounds.py` runs every row until it needs an answer, waits for the answers, and runs the rows again. `deferral.py` has
the stages that hold requests back and later answer them. `jobs.py` submits the requests, and polls for the results.
"""
