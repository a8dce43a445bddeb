"""Rows on a Dask cluster.

Workers run the steps, and send every model call to the driver, which replays it or makes it. So there is one recording,
one budget and one pace, workers need no key and no shared disk, and one that dies takes no paid answer with it.

Messages go through Dask queues. An actor would not do: it lives on a worker, and the recording and the keys do not.
"""
