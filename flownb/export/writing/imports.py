"""A file's imports, merged and sorted as isort does."""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from pathlib import Path

from flownb.export.writing.python_source import bracketed

_OWN = 3  # the section of the project's own modules


class Imports:
    """`folder` is where the file goes: a module beside it is the project's own."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._whole: dict[tuple[str, str], str] = {}
        self._parts: dict[str, dict[tuple[str, str], str]] = defaultdict(dict)
        self.own: set[str] = set()

    def add(self, module: str, name: str | None = None, alias: str | None = None, comment: str = "") -> None:
        if name is None:
            self._whole[module, alias or ""] = comment
        else:
            self._parts[module][name, alias or ""] = comment

    def take(self, module: str) -> str:
        """The lines that import from a module, to be written elsewhere."""
        lines = self._lines_from(module)
        del self._parts[module]
        return "\n".join(lines)

    def __str__(self) -> str:
        return "\n\n".join(self._sections().values())

    def split(self) -> tuple[str, str]:
        """The imports of installed modules, and those of the project's own."""
        sections = self._sections()
        installed = [text for section, text in sections.items() if section < _OWN]
        own = [text for section, text in sections.items() if section >= _OWN]
        return "\n\n".join(installed), "\n\n".join(own)

    def _sections(self) -> dict[int, str]:
        sections: dict[int, list[str]] = defaultdict(list)
        for (module, alias), comment in sorted(self._whole.items(), key=lambda item: _natural(" ".join(item[0]))):
            sections[self._section(module)].append(f"import {module}{alias and f' as {alias}'}{comment}")
        for module in sorted(self._parts, key=_natural):
            sections[self._section(module)] += self._lines_from(module)
        return {section: "\n".join(lines) for section, lines in sorted(sections.items())}

    def _lines_from(self, module: str) -> list[str]:
        parts, start = self._parts[module], f"from {module} import "
        # An alias or a comment takes a line of its own.
        groups: dict[object, list[str]] = defaultdict(list)
        comments = {}
        for name, alias in sorted(parts, key=lambda part: (_rank(part[0]), _natural(part[0]), part)):
            group = (name, alias) if alias or parts[name, alias] else None
            groups[group].append(f"{name} as {alias}" if alias else name)
            comments[group] = parts[name, alias]
        lines = {group: start + ", ".join(names) for group, names in groups.items()}
        return [
            (line if len(line) <= 88 else bracketed(f"{start}(", groups[group], ")", room=0)) + comments[group]  # type: ignore[index]
            for group, line in lines.items()
        ]

    def _section(self, module: str) -> int:
        top = module.partition(".")[0]
        if top == "__future__":
            return 0
        if top in sys.stdlib_module_names:
            return 1
        is_own = (
            top in self.own or (self._folder / f"{top}.py").exists() or (self._folder / top / "__init__.py").exists()
        )
        return _OWN + 1 if not top else _OWN if is_own else 2


def _rank(name: str) -> int:
    """Constants, then classes, then the rest."""
    return 0 if name.isupper() and len(name) > 1 else 1 if name[0].isupper() else 2


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), name.lower())
