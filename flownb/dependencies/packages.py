"""The installed packages that a step reaches: their versions, and whether flownb can track the files that they read.

Python code opens files through calls that raise an audit event. Compiled code need not. So a package with compiled
code in it, or in what it requires, counts as untracked unless it is listed here.
"""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.util import find_spec

from flownb.core.reach import reach
from flownb.dependencies.ownership import is_own_module

# By the names of their distributions: these read the user's files through Python, or read none.
_TRACKED = frozenset(
    {
        *("flownb", "pydantic", "pydantic-core", "jiter", "orjson", "ujson", "simplejson", "msgspec", "msgpack"),
        *("numpy", "pandas", "scipy", "scikit-learn", "matplotlib", "pillow", "tiktoken", "rapidfuzz", "regex"),
        *("pyyaml", "tomli", "markupsafe", "rpds-py", "chardet", "charset-normalizer", "clevercsv", "wrapt"),
        *("openai", "anthropic", "google-genai", "pydantic-ai-slim", "mcp", "aiohttp", "websockets", "cryptography"),
        *("meteorjson", "uuid-utils", "xxhash", "zstandard"),
        *("ipython", "ipywidgets", "ipykernel"),
    }
)
# The functions and classes by which a tracked package hands a path to compiled code or to another process.
UNTRACKED_MEMBERS = frozenset(
    {
        *("read_parquet", "read_feather", "read_orc", "read_hdf", "HDFStore", "read_spss", "read_iceberg"),
        *("ProcessPoolExecutor", "Parallel"),
    }
)
_UNTRACKED_IN_PYTHON = frozenset({"ctypes", "dbm", "shelve", "multiprocessing"})
_COMPILED = re.compile(r"\.(so[.\d]*|pyd|dll|dylib),")  # in a line of a RECORD file

# What each package has imported while a step ran. Optional requirements show in no other way.
imported_by: defaultdict[str, set[str]] = defaultdict(set)


def package_of(module: object) -> set[str]:
    """The top-level name of a library's module. Empty for the user's own, and for a name that no file has."""
    top = str(module).partition(".")[0]
    if top in sys.stdlib_module_names:
        return {top} & _UNTRACKED_IN_PYTHON
    if top in ("flownb", "__main__") or not top.isidentifier():
        return set()
    if (loaded := sys.modules.get(top)) is None:
        return {top} if find_spec(top) else set()
    attributes = object.__getattribute__(loaded, "__dict__")
    return {top} if (attributes.get("__file__") or attributes.get("__path__")) and not is_own_module(loaded) else set()


def untracked_among(libraries: Iterable[str]) -> list[str]:
    """Of packages and `UNTRACKED_MEMBERS`, those that may read a file without raising an audit event."""
    reached = reach(libraries, lambda name: () if _is_listed(name) else tuple(imported_by.get(name, ())))
    return [name for name in reached if _is_untracked(name)]


def versions_of(libraries: Iterable[str]) -> dict[str, str]:
    """The versions of the distributions that these packages come from, and of all that those require."""
    packages = set(libraries) - UNTRACKED_MEMBERS - _UNTRACKED_IN_PYTHON
    names = reach((name for package in packages for name in _distributions_of(package)), _requirements)
    return {name: version for name in sorted(names) if (version := _version(name))}


def _is_listed(package: str) -> bool:
    return _normalised(package) in _TRACKED or not _TRACKED.isdisjoint(_distributions_of(package))


@cache
def _is_untracked(name: str) -> bool:
    if name in UNTRACKED_MEMBERS or name in _UNTRACKED_IN_PYTHON:
        return True
    if _normalised(name) in _TRACKED:
        return False
    required = set(reach(_distributions_of(name), lambda found: () if found in _TRACKED else _requirements(found)))
    return not required or any(map(_has_compiled_code, required - _TRACKED))


@cache
def _distributions_of(package: str) -> list[str]:
    """`metadata.packages_distributions` would take seconds, and misses a compiled module before Python 3.12."""
    owners = []
    for distribution in metadata.distributions():
        files = distribution.read_text("RECORD") or distribution.read_text("top_level.txt")
        if re.search(rf"\n{package}[/.\n]", f"\n{files}\n"):
            owners.append(_normalised(distribution.name))
    return owners


@cache
def _requirements(distribution: str) -> list[str]:
    if not _version(distribution):
        return []
    required = (line for line in metadata.requires(distribution) or () if not re.search(r";.*\bextra\b", line))
    return [_normalised(re.split(r"[^\w.-]", line)[0]) for line in required]


@cache
def _version(distribution: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):  # a requirement for another system
        return metadata.version(distribution)
    return None


def _has_compiled_code(distribution: str) -> bool:
    """A distribution that does not list its files is assumed to have some."""
    if _version(distribution) is None:
        return False
    files = metadata.distribution(distribution).read_text("RECORD")
    return files is None or bool(_COMPILED.search(files))


def _normalised(distribution: str) -> str:
    return re.sub(r"[-_.]+", "-", distribution).lower()
