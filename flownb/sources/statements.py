"""A notebook's ordinary cells as top-level statements, which are what an export keeps or leaves out."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from flownb.core.formatting import clipped
from flownb.core.reach import names_read
from flownb.sources.records import Cell
from flownb.sources.scoping import (
    STEP_METHODS,
    Function,
    additions,
    compiled,
    follow,
    imported,
    in_scope,
    last_name,
    may_bind,
    names_annotated,
    names_in_queries,
    root_of,
)

# These store the function that they are given, and do not call it.
_STORING = frozenset({"partial", "tool", "Flow", "ToolsProvider", "add_tools", *STEP_METHODS})
_READ = re.compile(r"""(?:environ(?:\.get\(|\[)|getenv\()\s*["'](\w+)["']""")


@dataclass(eq=False)
class Statement:
    cell: Cell
    node: ast.stmt
    # Its source with its comments, and the lines of the cell that they cover.
    text: str
    lines: range
    # For a statement that export generated: what it stands for, as in "Step 'pay'".
    subject: str | None = None

    def __str__(self) -> str:
        return f"`{self.first_line}` ({self.cell}, line {self.node.lineno})"

    @property
    def origin(self) -> str:
        """Where the user can find it."""
        return f"{self.subject} ({self.cell})" if self.subject else str(self)

    @property
    def first_line(self) -> str:
        line = next((line for line in self.text.split("\n") if line.strip()[:1] not in ("", "#", "@")), "")
        return clipped(line, 70)

    @property
    def is_generated(self) -> bool:
        return self.subject is not None

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, (ast.Import, ast.ImportFrom))

    @property
    def is_definition(self) -> bool:
        return isinstance(self.node, Function | ast.ClassDef)

    @property
    def is_main_block(self) -> bool:
        """Whether it is `if __name__ == "__main__":`, which importing a module skips."""
        test = ast.unparse(self.node.test) if isinstance(self.node, ast.If) and not self.node.orelse else ""
        return test in ("__name__ == '__main__'", "'__main__' == __name__")

    @cached_property
    def sets(self) -> set[str]:
        """The names that it may bind."""
        return may_bind(self.node)

    @property
    def binds(self) -> set[str]:
        """The names that it binds on every path, so that their earlier values no longer matter."""
        return self._followed[0]

    @property
    def reads_now(self) -> set[str]:
        """The names that it reads as it runs."""
        return self._followed[1]

    @cached_property
    def _followed(self) -> tuple[set[str], set[str]]:
        read: set[str] = set()
        return (self.sets if self.is_import else follow([self.node], set(), read)), read

    @cached_property
    def reads_later(self) -> set[str]:
        """The names that its functions read when they are called."""
        return set() if self.is_import else names_read(compiled(self.node), at_once=False)

    @cached_property
    def reads_beside_annotations(self) -> set[str]:
        return names_read(compiled(self.node, postponed=True))

    @cached_property
    def annotated(self) -> set[str]:
        return names_annotated(self.node)

    @cached_property
    def queried(self) -> set[str]:
        return names_in_queries(self.node)

    @cached_property
    def calls(self) -> set[str]:
        """The names that it may call as it runs: `tidy` in `tidy(x)` and in `map(tidy, xs)`, but not in `[tidy]`."""
        names: set[str | None] = set()
        for part in self._running():
            names.update(map(root_of, getattr(part, "decorator_list", ())))
            if isinstance(part, ast.Call):
                inside = ast.walk(part.func if last_name(part) in _STORING else part)
                names.update(name.id for name in inside if isinstance(name, ast.Name))
        return (self.reads_now | self.reads_later) & names

    def _running(self) -> Iterator[ast.AST]:
        for node in (self.node, *(self.node.body if isinstance(self.node, ast.ClassDef) else ())):
            yield from in_scope(node)

    @cached_property
    def tool(self) -> str | None:
        """The name of the tool that it defines, if it does."""
        calls = [self.node.value] if isinstance(self.node, ast.Assign) else getattr(self.node, "decorator_list", [])
        for call in calls:
            if last_name(call) == "tool":
                named = [word.value for word in getattr(call, "keywords", ()) if word.arg == "name"]
                if named and isinstance(named[0], ast.Constant):
                    return str(named[0].value)
                function = next(map(last_name, getattr(call, "args", ())), None)
                return function or min(self.sets, default=None)
        return None

    @property
    def environment_variable(self) -> str | None:
        """NAME, for `os.environ["NAME"] = ...` and `os.environ.setdefault("NAME", ...)`."""
        match self.node:
            case ast.Assign(targets=[ast.Subscript(value=owner, slice=ast.Constant(value=str(name)))]) | ast.Expr(
                ast.Call(ast.Attribute(owner, "setdefault"), [ast.Constant(value=str(name)), *_])
            ) if last_name(owner) == "environ":
                return name
        return None

    def adds_steps(self, flows: Collection[str]) -> bool:
        return any(additions(self.node, flows))

    def sets_scorers(self, flows: Collection[str]) -> bool:
        for part in in_scope(self.node):
            match part:
                case ast.Call(ast.Attribute(ast.Name(owner), "score")) if owner in flows:
                    return True
        return False

    def aliases(self, name: str) -> list[ast.alias]:
        """The parts of an import that bind a name: `import a.b, a.c` has two for `a`."""
        if isinstance(self.node, ast.Import):
            return [alias for alias in self.node.names if name == (alias.asname or alias.name.partition(".")[0])]
        return [imported(self.node)[name]] if isinstance(self.node, ast.ImportFrom) else []


def environment_read(code: str) -> set[str]:
    """The environment variables that the code reads by a literal name."""
    return set(_READ.findall(code))


def statements_of(cell: Cell) -> list[Statement]:
    """The cell's statements that ran. If the cell failed, they end before the failure."""
    source = python_of(cell.source)
    try:
        found = parsed(source, cell)
    except (SyntaxError, ValueError):
        return []
    if not cell.failed:
        return found
    end = cell.failed_on + _blank_lines_above(source)  # IPython counts from the first line of text
    return [statement for statement in found if (statement.node.end_lineno or 0) < end]


def _blank_lines_above(source: str) -> int:
    return source[: len(source) - len(source.lstrip())].count("\n")


def python_of(source: str) -> str:
    """A cell as IPython runs it, with magics and shell lines as calls of `get_ipython()`."""
    source = re.sub(r"\A\s*%%time[ \t]*$", "", re.sub(r"\r\n?", "\n", source), flags=re.MULTILINE)
    try:
        parse(source)
    except (SyntaxError, ValueError):
        from IPython.core.inputtransformer2 import TransformerManager

        return "\n" * _blank_lines_above(source) + str(TransformerManager().transform_cell(source))  # type: ignore[no-untyped-call]
    return source


def parse(source: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # the user saw them when the cell ran
        return ast.parse(source)


def parsed(source: str, cell: Cell, subject: str | None = None) -> list[Statement]:
    """Split source into statements, each with the comments directly above it and those indented below it."""
    lines, nodes = source.split("\n"), parse(source).body
    starts = [min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) for node in nodes]
    found, taken = [], 0  # `taken` lines belong to earlier statements
    for node, start, following in zip(nodes, starts, [*starts[1:], len(lines) + 1], strict=False):
        end = node.end_lineno or start
        if node.col_offset or end == following:  # joined by a semicolon
            text = ast.get_source_segment(source, node) or ""
        else:
            while start - 1 > taken and lines[start - 2].startswith("#"):
                start -= 1
            while end + 1 < following and re.match(r"\s+#", lines[end]):
                end += 1
            text = "\n".join(lines[start - 1 : end]).rstrip().removesuffix(";")
        found.append(Statement(cell, node, text, range(start, end + 1), subject))
        taken = end
    return found


def joined(statements: Sequence[Statement]) -> str:
    """The statements' text, with the blank lines that a formatter would put between them."""
    text = statements[0].text
    for first, second in pairwise(statements):
        adjacent = first.cell is second.cell and not second.is_generated and second.lines.start <= first.lines.stop
        if first.is_definition or second.is_definition:
            text += "\n\n"
        elif not adjacent:
            text += "\n"
        text += f"\n{second.text}"
    return text
