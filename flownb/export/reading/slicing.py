"""The statements that some names need, and an order in which to write them. This is a backward program slice.

A variable's writers are the statements that set it or change it in place. Keeping a statement also keeps the writers
of each variable that it reads: the earlier writers for a read that happens at once, and the last writers for a read
inside a function, which happens later.
"""

from __future__ import annotations

import ast
import heapq
import re
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from flownb.core.reach import reach
from flownb.core.system.secrets import names_a_secret
from flownb.export.reading.changes import Aliases, Mutations, augmented
from flownb.export.reading.draws import earlier_draws
from flownb.export.refusal import ExportRefused
from flownb.providers.specs import variable_prefixes
from flownb.sources.scoping import Function, last_name
from flownb.sources.statements import Statement, environment_read

_TOOL = r"""\btool["']?:\s*["']?{}(?![\w-])"""
_RANDOM_STATE = "random state"  # stands in for a variable that each random draw reads and changes


class Slice:
    """`statements` are the cells' in order, then the generated ones, which see each name's last value."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self.statements = statements
        self.mutations = Mutations(statements)
        self.kept: dict[Statement, set[str]] = {}  # each with the names that it is kept for
        # For each name that no statement sets, the first statement that read it.
        self.missing: dict[str, Statement] = {}
        # The names whose last values are used.
        self.final: set[str] = set()
        self._position = {statement: position for position, statement in enumerate(statements)}
        self._generated_names = {name for statement in statements if statement.is_generated for name in statement.sets}
        self._writers: dict[str, list[Statement]] = defaultdict(list)
        # For a statement and a name that it reads at once, the statements that must run before it.
        self._sources: dict[tuple[Statement, str], list[Statement]] = {}
        self._queue: deque[Statement] = deque()
        self._draws = earlier_draws(
            [statement for statement in statements if not (statement.is_generated or statement.is_main_block)]
        )
        self._annotations_postponed = any(
            statement.is_import and "annotations" in statement.sets for statement in statements
        )
        self._aliases = Aliases()
        self._step_helpers = self._called_by_steps()
        self._find_writers()

    def _find_writers(self) -> None:
        set_in_cell: dict[str, object] = {}
        for statement in self.statements:
            if statement.is_main_block:
                continue
            set_in_cell |= dict.fromkeys(statement.sets, statement.cell)
            changed = set() if statement.environment_variable else self.mutations.made_by(statement)
            if changed and not statement.is_generated:
                # A cell's trial call of a step's helper is not setup, even if it fills a log. So its changes are
                # ignored, unless the same cell made the variable.
                same_cell = {name for name in changed if set_in_cell.get(name) is statement.cell}
                changed = same_cell | self.mutations.made_by(statement, ignoring=self._step_helpers)
                changed -= self._generated_names
            changed |= self._aliases.of(changed | augmented(statement))
            self._aliases.follow(statement)
            assigned = statement.sets if statement.is_generated else statement.sets - self._generated_names
            for name in assigned | changed:
                self._writers[name].append(statement)

    def _called_by_steps(self) -> set[str]:
        """The names of the notebook's functions, classes and methods that the steps may call."""
        setters = {name: statement for statement in self.statements for name in statement.sets}

        def used_by(statement: Statement | None) -> set[str]:
            if statement is None:
                return set()
            return statement.reads_later | (statement.reads_now - statement.calls)

        steps = [statement for statement in self.statements if statement.is_generated]
        reached = reach([name for step in steps for name in used_by(step)], lambda name: used_by(setters.get(name)))
        definitions = {name: setters[name] for name in reached if name in setters and setters[name].is_definition}
        parts = (part for statement in (*steps, *definitions.values()) for part in ast.walk(statement.node))
        attributes = {part.attr for part in parts if isinstance(part, ast.Attribute)}
        return definitions.keys() | (attributes & self.mutations.methods.keys())

    def writers(self, name: str, before: Statement | None = None) -> list[Statement]:
        """The statements that give a name the value that it has just before this statement, or else at the end."""
        writers = self._writers[name]
        if before is not None:
            writers = writers[: bisect_left(writers, self._position[before], key=self._position.__getitem__)]
        found: list[Statement] = []
        for writer in reversed(writers):
            if found and name in found[-1].binds:  # which replaces the earlier value
                if not (found[-1].is_import and writer.is_import):
                    break
                if not _adds_submodule(found[-1], writer, name):
                    continue
            found.append(writer)
        return found[::-1]

    def need(self, names: Iterable[str] = (), statements: Iterable[Statement] = ()) -> None:
        """Keep these statements, what gives these names their last values, and all that any of them needs."""
        for name in sorted(names):
            self._keep_writers(name)
        for statement in statements:
            self._keep(statement)
        while self._queue:
            while self._queue:
                self._follow(self._queue.popleft())
            # The newly kept code may read environment variables, and the statements that set those may need more.
            code = "\n".join(statement.text for statement in self.kept)
            read, prefixes = environment_read(code), variable_prefixes(code)
            for statement in self.statements:
                if _sets_up_environment(statement, read, prefixes):
                    self._keep(statement)

    def need_tools(self, text: str = "", *, every: bool = False) -> None:
        """Keep the tools that YAML names, in this text or in the kept statements."""
        tools = {
            statement.tool: min(statement.sets) for statement in self.statements if statement.tool and statement.sets
        }
        while True:
            source = "\n".join([text, *(statement.text for statement in self.kept)])
            named = [name for name in tools if every or re.search(_TOOL.format(re.escape(name)), source)]
            new = {tools[name] for name in named} - self.final
            if not new:
                return
            self.need(new)

    def _keep(self, statement: Statement) -> set[str]:
        if statement not in self.kept:
            self._queue.append(statement)
        return self.kept.setdefault(statement, set())

    def _keep_writers(
        self, name: str, before: Statement | None = None, needed_by: Statement | None = None
    ) -> list[Statement]:
        """With `needed_by`, a name that has no writer counts as missing."""
        writers = self.writers(name, before)
        if before is None:
            self.final.add(name)
        # Python never looks up a name that is only in a postponed annotation.
        is_required = needed_by and (not self._annotations_postponed or name in needed_by.reads_beside_annotations)
        if needed_by and is_required and not writers:
            self.missing.setdefault(name, needed_by)
        for writer in writers:
            self._keep(writer).add(name)
        return writers

    def _follow(self, statement: Statement) -> None:
        """Keep everything that a kept statement reads."""
        for name in sorted(statement.reads_now):
            before = None if self._reads_last_value(statement, name) else statement
            self._sources[statement, name] = self._keep_writers(name, before, needed_by=statement)
        for name in sorted(statement.queried - statement.reads_now):
            if statement.is_generated or statement.is_definition:
                self._keep_writers(name)
            else:
                self._sources[statement, name] = self._keep_writers(name, before=statement)
        if not statement.is_generated:
            for name in reach(statement.calls, lambda name: self._reads_when_called(name, statement)):
                if (statement, name) not in self._sources:
                    before = None if name in self._generated_names else statement
                    self._sources[statement, name] = self._keep_writers(name, before)
            self._sources[statement, _RANDOM_STATE] = draws = self._draws.get(statement, [])
            for earlier in draws:
                self._keep(earlier)
        for name in sorted(statement.reads_later):
            self._keep_writers(name, needed_by=statement)
        for name in sorted(statement.annotated - statement.reads_now):
            self._keep_writers(name)

    def _reads_last_value(self, statement: Statement, name: str) -> bool:
        """Whether a name that the statement reads at once should have its last value, rather than the one so far."""
        if statement.is_generated and name in self._generated_names:
            return not self.writers(name, statement)
        if statement.is_generated or name in self._generated_names:
            return True
        if name not in statement.annotated:
            return False
        # A function's annotation means the class as it was last defined.
        in_signature = isinstance(statement.node, Function) and name not in statement.sets
        return in_signature or not self.writers(name, statement)

    def _reads_when_called(self, name: str, caller: Statement) -> Iterator[str]:
        for writer in self.writers(name, caller):
            yield from writer.reads_later | writer.reads_now | writer.queried

    def changed_by_steps(self, statement: Statement) -> set[str]:
        """The variables that the statement's functions change, unless it defines something that no step calls."""
        if statement.is_definition and not statement.is_generated and self._step_helpers.isdisjoint(statement.sets):
            return set()
        changed = self.mutations.made_later(statement)
        return changed | self._aliases.of(changed)

    def computed_from(self, flow_variable: str) -> list[Statement]:
        """The cells' kept statements that use a flow as they run, or use what such a statement gave, in order."""
        found = set(self.writers(flow_variable))
        while True:
            readers = {statement for (statement, _), sources in self._sources.items() if not found.isdisjoint(sources)}
            new = {statement for statement in readers if not statement.is_generated} - found
            if not new:
                return [statement for statement in self.statements if statement in found and not statement.is_generated]
            found |= new

    def ordered(self) -> list[Statement]:
        """The kept statements in the notebook's order, except where one needs a later one first."""
        earlier: dict[Statement, set[Statement]] = {statement: set() for statement in self.kept}
        # A variable's writers keep their order. Imports take no part, since they go to the top.
        chains = {}
        for name, writers in self._writers.items():
            chains[name] = [writer for writer in writers if writer in self.kept and not writer.is_import]
            for first, second in pairwise(chains[name]):
                earlier[second].add(first)
        for (reader, name), sources in self._sources.items():
            earlier[reader].update(statement for statement in sources if statement is not reader)
            last = self._position[sources[-1] if sources else reader]
            for later in chains.get(name, ()):  # a later writer must not move above the reader
                if self._position[later] > last and later is not reader:
                    earlier[later].add(reader)
        return _without_repeats(self._sorted(earlier), self.kept)

    def _sorted(self, earlier: dict[Statement, set[Statement]]) -> list[Statement]:
        sorter = TopologicalSorter(earlier)
        try:
            sorter.prepare()
        except CycleError as error:
            raise ExportRefused(self._explain_cycle(error.args[1])) from None
        ready: list[int] = []
        order = []
        while sorter.is_active():
            for statement in sorter.get_ready():
                heapq.heappush(ready, self._position[statement])
            order.append(self.statements[heapq.heappop(ready)])
            sorter.done(order[-1])
        return order

    def _explain_cycle(self, cycle: list[Statement]) -> str:
        for statement in cycle:
            if ".learn(" in statement.text:
                return (
                    f"The flow's provider comes from {statement}, and a module cannot learn as it is imported. Run "
                    "`student.save('student.npz')`, then `%flow provider LearnedProvider.load('student.npz')`."
                )
        for statement in cycle:
            is_flow = statement.subject and statement.subject.startswith("Flow ")
            if is_flow and (users := self.computed_from(min(statement.sets))):
                return (
                    f"{statement.subject} needs {users[0]}, which itself needs the flow. Put the plain value that you "
                    "want from it in a variable, as in `best = result.summary.score.idxmax()`, and use that."
                )
        return (
            f"{cycle[0]} and {cycle[1]} each need the other to come first, because a name is defined again between "
            "them. Restart the kernel and run all cells, or give the second definition a name of its own."
        )


def _sets_up_environment(statement: Statement, read: set[str], prefixes: tuple[str, ...]) -> bool:
    """Whether the statement sets an environment variable, other than a key, that the kept code or a provider reads."""
    if isinstance(statement.node, ast.Expr) and last_name(statement.node.value) == "load_dotenv":
        return True
    name = statement.environment_variable
    return bool(name and not names_a_secret(name) and (name.startswith(prefixes) or name in read))


def _adds_submodule(later: Statement, earlier: Statement, name: str) -> bool:
    """After `import a.b`, an `import a.c` binds the same `a`."""
    both = (later, earlier)
    return all(isinstance(statement.node, ast.Import) and not statement.aliases(name)[0].asname for statement in both)


def _without_repeats(order: list[Statement], kept_for: dict[Statement, set[str]]) -> list[Statement]:
    """A cell that ran twice defines its functions, classes and constants twice. Once is enough."""
    result: list[Statement] = []
    last_writer: dict[str, int] = {}  # by name, an index into `result`
    for statement in order:
        is_constant = isinstance(statement.node, ast.Assign) and isinstance(statement.node.value, ast.Constant)
        related = [last_writer[name] for name in statement.sets | statement.reads_now if name in last_writer]
        is_repeat = related and result[max(related)].text == statement.text
        if is_repeat and (statement.is_definition or is_constant) and not statement.is_generated:
            continue
        if not statement.is_import:
            last_writer |= dict.fromkeys(kept_for[statement] | statement.sets, len(result))
        result.append(statement)
    return result
