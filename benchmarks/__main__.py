"""Runs the benchmarks, each in a process of its own, and prints Markdown."""

import argparse
import os
import platform
from importlib.metadata import version
from pathlib import Path
from time import perf_counter

from benchmarks.report import section
from benchmarks.timing import in_new_process

SECTIONS = (
    *("labels", "rate", "growth"),
    *("engine", "control", "cells", "index", "hour", "batch", "clients", "tables"),
    *("turns", "servers", "stores", "widget", "page", "export"),
)
PACKAGES = ("flownb", "apache-hamilton", "langgraph", "langgraph-checkpoint-sqlite", "openai", "pandas", "ipython")


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.read_text().partition("model name")[2].partition("\n")[0].strip("\t: ") if cpuinfo.exists() else ""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{named or platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GB, {platform.system()}, "
        f"load average {os.getloadavg()[0]:.1f} at the start. Python {platform.python_version()},\n"
        f"{', '.join(f'{name} {version(name)}' for name in PACKAGES)}."
    )


def isolate() -> None:
    """No key, mode or tracing setting of the user's reaches the sections, whose processes inherit this environment."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "AZURE_OPENAI_", "FLOWNB_", "LANGSMITH_", "LANGCHAIN_")):
            del os.environ[name]
    os.environ["LANGSMITH_TRACING_V2"] = "false"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; by default, all")
    names = parser.parse_args().sections or SECTIONS
    for name in set(names).difference(SECTIONS):
        parser.error(f"there is no section {name!r}. Choose from: {', '.join(SECTIONS)}.")
    isolate()
    print(machine())
    for name in names:
        started = perf_counter()
        tables = in_new_process(section, name)
        print(f"\n## {name.capitalize()} ({perf_counter() - started:.0f} s)\n\n{tables}", flush=True)


if __name__ == "__main__":
    main()
