"""Figures, and the Markdown tables that show them."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module

import pytest

_SCALES = {"µs": 1e6, "ms": 1e3}
_BOUNDS = {"under": operator.lt, "at most": operator.le, "at least": operator.ge}


@dataclass
class Figure:
    """A time is given in seconds, whatever unit shows it."""

    measure: str
    value: float
    unit: str = ""
    # What it is compared with: a name, and its figure or why it has none.
    beside: tuple[str, float | str] | None = None
    # A bound such as ("at most", 0.5): on the ratio if there is one, and else on the value, in its unit.
    target: tuple[str, float] | None = None

    def cells(self) -> list[str]:
        name, theirs = self.beside or ("", "")
        ratio = None if isinstance(theirs, str) else self.value / theirs
        beside = f"{name}: {theirs if isinstance(theirs, str) else self._shown(theirs)}" if name else ""
        cells = [self.measure, self._shown(self.value), beside, "" if ratio is None else _number(ratio)]
        if self.target is None:
            return [*cells, "", ""]
        words, bound = self.target
        held, unit = (self._scaled(self.value), self.unit) if ratio is None else (ratio, "")
        return [*cells, f"{words} {bound:,} {unit}".strip(), "yes" if _BOUNDS[words](held, bound) else "**no**"]

    def _scaled(self, value: float) -> float:
        return value * _SCALES.get(self.unit, 1)

    def _shown(self, value: float) -> str:
        return f"{_number(self._scaled(value))} {self.unit}".strip()


def figures(rows: Iterable[Figure]) -> str:
    return table(["measure", "flownb", "beside", "ratio", "target", "met"], (row.cells() for row in rows))


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])


def section(name: str) -> str:
    """Run the benchmark of this name, and give its tables."""
    try:
        return import_module(f"benchmarks.{name}").report()
    except pytest.skip.Exception as missing:  # as tests/support says that a real program is not installed
        return f"Left out. {missing}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
