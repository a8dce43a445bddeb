"""What flownb costs, alone and beside its peers. `make bench` runs it, and docs/performance.md gives the method."""

import os

# No key, mode or tracing setting of the user's reaches a benchmark or the processes that it starts.
for name in list(os.environ):
    if name.startswith(("OPENAI_", "AZURE_OPENAI_", "FLOWNB_", "LANGSMITH_", "LANGCHAIN_")):
        del os.environ[name]
os.environ["LANGSMITH_TRACING_V2"] = "false"
