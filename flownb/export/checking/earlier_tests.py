"""Reads the input, results and calls back from an earlier export's tests.

With them, `flownb export --check` works on a machine that never ran the notebook, and `flownb notebook` has an example.
"""

from __future__ import annotations

import ast
import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flownb.export.writing.python_source import expression
from flownb.export.writing.stamps import text_of
from flownb.export.writing.tests_file import files_of_tests
from flownb.sources.scoping import imported, may_bind


@dataclass
class EarlierTests:
    calls: Path
    _module: str
    _tree: ast.Module

    @classmethod
    def of(cls, module: Path) -> EarlierTests | None:
        tests, calls = files_of_tests(module)
        try:
            text = text_of(tests)
            return cls(calls, module.stem, ast.parse(text)) if text and calls.exists() else None
        except (SyntaxError, ValueError):
            return None

    @property
    def environment(self) -> dict[str, str]:
        """The address at which the calls were recorded, and placeholders for keys."""
        words = getattr(self._assigned("OFFLINE"), "keywords", [])
        return {word.arg: str(word.value.value) for word in words if isinstance(word.value, ast.Constant)}

    def pins(self, namespace: dict[str, Any]) -> dict[str, Any]:
        """The results that the tests pin, built with the notebook's classes. Any that cannot be built is left out."""
        names = dict(namespace)
        for node in self._tree.body:
            if isinstance(node, (ast.Import, ast.ImportFrom)) and getattr(node, "module", None) != self._module:
                with suppress(ImportError):
                    exec(ast.unparse(node), names)
        results, found = self._entries("RESULTS"), {}
        for step in self._entries("pins"):
            with suppress(Exception):
                found[step] = eval(ast.unparse(results[step]), names)
        return found

    def example(self, defined: Collection[str]) -> str:
        """A `%flow input` line for the tests' input, after imports for those of its names that are not `defined`."""
        given = self._assigned("INPUT")
        if given is None:
            return ""
        names = {part.id for part in ast.walk(given) if isinstance(part, ast.Name) and part.id not in defined}
        imports = [node for node in self._tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        needed = [ast.unparse(node) for node in imports if not names.isdisjoint(imported(node))]
        return "\n".join([*needed, f"%flow input {expression(ast.unparse(given))}"])

    def lines_said(self) -> dict[str, list[str]]:
        """What the person says to each chat step. If no recorded call names the step, the key is ""."""
        said = [part.value for part in getattr(self._assigned("first"), "elts", ()) if isinstance(part, ast.Constant)]
        found: dict[str, list[str]] = {}
        with suppress(ValueError, LookupError):
            for line in (text_of(self.calls) or "").split("\n")[1:-1]:
                about = json.loads(line)["about"]
                for last in about.get("request", {}).get("messages", [])[-1:]:
                    if last["role"] == "user" and last["content"] in said:
                        found.setdefault(about["step"], []).append(last["content"])
        return found or {"": list(map(str, said))}

    def _assigned(self, name: str) -> ast.expr | None:
        assignments = (node for node in ast.walk(self._tree) if isinstance(node, ast.Assign))
        return next((node.value for node in assignments if name in may_bind(node)), None)

    def _entries(self, name: str) -> dict[str, ast.expr]:
        node = self._assigned(name)
        pairs = zip(node.keys, node.values, strict=True) if isinstance(node, ast.Dict) else ()
        return {str(key.value): value for key, value in pairs if isinstance(key, ast.Constant)}
