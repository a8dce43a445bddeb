"""Tells whether one of the user's modules has been edited since this kernel loaded it."""

from __future__ import annotations

import ast
import os
import sys
import warnings
from contextlib import suppress
from functools import lru_cache
from importlib.util import resolve_name
from pathlib import Path
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from flownb.dependencies.files import File
from flownb.dependencies.ownership import is_installed, is_own_module

# By path, the content hash (`File.mark`) and the source that each module had when it was loaded.
_loaded: dict[str, tuple[Any, bytes]] = {}


def note_loaded(path: object) -> None:
    if isinstance(path, str) and path.endswith(".py") and os.path.isabs(path) and not is_installed(path):
        with suppress(OSError):
            _loaded[path] = File(path, "content").mark(), Path(path).read_bytes()


def note_opened(path: object, opener: FrameType | None) -> None:
    """`%autoreload` patches a module without running its file, so the only sign is that it reads the source.

    `opener` is the frame that has called `open`, which for `%autoreload` is that of `tokenize.open`.
    """
    caller = opener.f_back if opener else None
    if caller and caller.f_code.co_qualname == "DeduperReloader.maybe_reload_module":
        with suppress(OSError, SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            ast.parse(Path(str(path)).read_bytes())  # a file with a syntax error is not loaded
            note_loaded(path)


def note_those_loaded() -> None:
    """Notes the user's modules that were imported before the audit hook in `watching.py` was installed."""
    for module in filter(is_own_module, list(sys.modules.values())):
        if (path := vars(module).get("__file__")) not in _loaded:
            note_loaded(path)


class TakenConstant(NamedTuple):
    """A constant that `from config import LIMIT` has copied from `source` to `module`. Both are the user's."""

    module: ModuleType
    variable: str
    source: ModuleType
    name: str


def constants_taken_by(path: str) -> list[TakenConstant]:
    imports = _imports_in(_loaded[path][1]) if path in _loaded else []
    if not imports:
        return []
    taken = []
    for module in _modules_at(path, len(sys.modules)):
        for written, name, variable in imports:
            with suppress(ImportError, KeyError):  # the import has failed
                source = sys.modules[resolve_name(written, module.__package__)]
                is_code = isinstance(vars(module)[variable], (FunctionType, type, ModuleType))
                if is_own_module(source) and name in vars(source) and not is_code:
                    taken.append(TakenConstant(module, variable, source, name))
    return taken


@lru_cache(maxsize=256)
def _modules_at(path: str, modules_loaded: int) -> list[ModuleType]:
    """The user's modules loaded from `path`. `modules_loaded` only invalidates the cache after an import."""
    return [module for module in filter(is_own_module, list(sys.modules.values())) if module.__file__ == path]


@lru_cache(maxsize=256)
def _imports_in(source: bytes) -> list[tuple[str, str, str]]:
    """The module, name and variable of each top-level `from` import whose variable the code never assigns."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return []
    assigned = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return [
        ("." * node.level + (node.module or ""), alias.name, alias.asname or alias.name)
        for node in tree.body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if (alias.asname or alias.name) not in assigned
    ]


def is_edited(path: str) -> bool:
    """Changes to comments and layout do not count."""
    if path not in _loaded:
        return False
    then, source = _loaded[path]
    now = File(path, "content").mark()
    return now != then and (now is None or _has_other_code(path, now, source))


@lru_cache(maxsize=256)
def _has_other_code(path: str, mark: str, source: bytes) -> bool:
    """Whether the file's AST differs from that of `source`. `mark` only invalidates the cache after an edit."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.dump(ast.parse(source)) != ast.dump(ast.parse(Path(path).read_bytes()))
    except (OSError, SyntaxError, ValueError):
        return True
