"""Tells the user's own code and files from those of Python, installed packages, caches and flownb."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Mapping
from functools import lru_cache
from pathlib import PurePath
from types import ModuleType
from typing import Any

from flownb.values.kinds import OPAQUE, kind_of

_ROOTS = tuple(
    os.path.join(os.path.abspath(root), "")
    for root in (
        os.path.dirname(os.path.dirname(__file__)),
        os.path.dirname(os.__file__),
        sysconfig.get_path("platstdlib"),
        *("/proc", "/sys", "/usr/lib", "/usr/share"),
        "/etc/os-release",  # which SDKs read for their headers
    )
)
_PACKAGES = frozenset({"site-packages", "dist-packages"})
CACHES = frozenset({"__pycache__", ".cache", "Caches", ".flownb", ".ipynb_checkpoints", ".ipython", ".DS_Store"})
# The folders of installed packages that define flows.
_claimed: set[str] = set()


def claim_package(namespace: Mapping[str, Any]) -> None:
    """The package that defines a flow is the user's own, wherever it is installed."""
    file = namespace.get("__file__")
    if isinstance(file, str) and is_installed(file) and not file.startswith(_ROOTS[0]):
        module = getattr(namespace.get("__spec__"), "name", None) or str(namespace.get("__name__"))
        path = PurePath(file)
        depth = module.count(".")
        if path.stem == "__init__":
            depth += 1
        _claimed.add(os.path.join(path.parents[depth - 1] if depth else path, ""))
        is_installed.cache_clear()


@lru_cache(maxsize=4096)
def is_installed(path: str) -> bool:
    folder = os.path.join(path, "")
    if folder.startswith(tuple(_claimed)):
        return False
    is_device = folder.startswith("/dev/") and not folder.startswith("/dev/shm/")  # which holds ordinary files
    return is_device or folder.startswith(_ROOTS) or not _PACKAGES.isdisjoint(path.split(os.sep))


def is_own_file(path: str) -> bool:
    path = os.path.abspath(path)
    # A project may itself lie in a folder such as ~/.cache.
    return not is_installed(path) and CACHES.isdisjoint(os.path.join(path, "").removeprefix(os.getcwd()).split(os.sep))


def is_own_code(namespace: Mapping[str, Any]) -> bool:
    """Whether the functions with these globals are the user's. Those with no file come from a cell, or from `exec`."""
    file = namespace.get("__file__")
    return not (isinstance(file, str) and is_installed(file))


def is_own_module(module: object) -> bool:
    if not issubclass(type(module), ModuleType):
        return False
    attributes = object.__getattribute__(module, "__dict__")  # asking a lazy module would load it
    file = attributes.get("__file__") or ""
    if not file and (folders := list(attributes.get("__path__", ()))):  # a namespace package
        file = os.path.join(folders[0], "__init__.py")
    return file.endswith(".py") and not is_installed(file)


def is_own_class(cls: type) -> bool:
    name = str(cls.__module__)
    if name in ("types", "abc"):  # the modules that `make_dataclass` and the like give their classes
        return not hasattr(sys.modules[name], cls.__name__)
    if name in sys.modules:
        return name == "__main__" or is_own_module(sys.modules[name])
    # Its module was loaded from a path, and is not in `sys.modules`.
    return kind_of(cls) is not OPAQUE and name.partition(".")[0] not in sys.modules
