"""A file's imports, merged and sorted as isort does."""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from pathlib import Path

from flownb.export.writing.python_source import WIDTH, bracketed

# The sections, in isort's order.
_FUTURE, _STANDARD, _INSTALLED, _OWN, _RELATIVE = range(5)


class ImportBlock:
    """`folder` is where the file goes: a module beside it is the project's own."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # The keys are (module, alias) and (name, alias), and each value is the import's trailing comment.
        self._plain_imports: dict[tuple[str, str], str] = {}
        self._from_imports: dict[str, dict[tuple[str, str], str]] = defaultdict(dict)
        self.own: set[str] = set()

    def add(self, module: str, name: str | None = None, alias: str | None = None, comment: str = "") -> None:
        if name is None:
            self._plain_imports[module, alias or ""] = comment
        else:
            self._from_imports[module][name, alias or ""] = comment

    def pop_from_imports(self, module: str) -> str:
        """Removes and returns the lines that import from a module, to be written elsewhere."""
        lines = self._lines_from(module)
        del self._from_imports[module]
        return "\n".join(lines)

    def __str__(self) -> str:
        return "\n\n".join(self._sections().values())

    def split(self) -> tuple[str, str]:
        """The imports that go before the project's own, and the rest."""
        sections = self._sections()
        installed = [text for section, text in sections.items() if section < _OWN]
        own = [text for section, text in sections.items() if section >= _OWN]
        return "\n\n".join(installed), "\n\n".join(own)

    def _sections(self) -> dict[int, str]:
        sections: dict[int, list[str]] = defaultdict(list)
        for (module, alias), comment in sorted(
            self._plain_imports.items(), key=lambda item: _natural(" ".join(item[0]))
        ):
            line = f"import {module} as {alias}" if alias else f"import {module}"
            sections[self._section(module)].append(line + comment)
        for module in sorted(self._from_imports, key=_natural):
            sections[self._section(module)] += self._lines_from(module)
        return {section: "\n".join(lines) for section, lines in sorted(sections.items())}

    def _lines_from(self, module: str) -> list[str]:
        parts, start = self._from_imports[module], f"from {module} import "
        # An alias or a comment takes a line of its own.
        groups: dict[tuple[str, str] | None, list[str]] = defaultdict(list)
        comments = {}
        for name, alias in sorted(parts, key=lambda part: (_rank(part[0]), _natural(part[0]), part)):
            group = (name, alias) if alias or parts[name, alias] else None
            groups[group].append(f"{name} as {alias}" if alias else name)
            comments[group] = parts[name, alias]
        lines = []
        for group, names in groups.items():
            line = start + ", ".join(names)
            if len(line) > WIDTH:
                line = bracketed(f"{start}(", names, ")", room=0)  # one name to a line
            lines.append(line + comments[group])
        return lines

    def _section(self, module: str) -> int:
        top = module.partition(".")[0]
        if top == "__future__":
            return _FUTURE
        if top in sys.stdlib_module_names:
            return _STANDARD
        if not top:
            return _RELATIVE
        if top in self.own or (self._folder / f"{top}.py").exists() or (self._folder / top / "__init__.py").exists():
            return _OWN
        return _INSTALLED


def _rank(name: str) -> int:
    """Constants, then classes, then the rest."""
    if name.isupper() and len(name) > 1:
        return 0
    return 1 if name[0].isupper() else 2


def _natural(name: str) -> str:
    """A sort key under which `a2` comes before `a10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), name.lower())
