"""Made tables.jsonl: effects whose inputs have another form in a key than in a prompt."""

import numpy as np
import polars as pl
import pyarrow as pa

from flownb import Flow

INPUTS = [
    {"days": np.array(["2024-01-15"], "datetime64[ns]")},
    {"waits": np.array([5], "timedelta64[ns]")},
    {np.timedelta64(5, "ns"): np.timedelta64(7, "ns")},
    {"lines": pl.DataFrame({"item": ["pen"], "n": [2]})},
    {"lines": pa.table({"item": ["pen"], "n": [2]})},
]

if __name__ == "__main__":
    flow = Flow(recording="tables.jsonl")
    flow.step(lambda ctx: "recorded", name="pay", effect=True)
    for input in INPUTS:
        flow.run(input)
