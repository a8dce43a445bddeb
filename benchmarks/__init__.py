"""What flownb costs, alone and beside its peers. `make bench` runs it, and docs/performance.md gives the method."""
