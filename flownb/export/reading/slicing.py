"""The statements that some names need, and an order in which to write them."""

from __future__ import annotations

import ast
import heapq
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from flownb.core.reach import reach
from flownb.core.system.secrets import names_a_secret
from flownb.export.reading.changes import Changes, is_part
from flownb.export.reading.draws import earlier_draws
from flownb.export.refusal import ExportRefused
from flownb.providers.specs import variable_prefixes
from flownb.sources.scoping import Function, in_scope, last_name, may_bind, root_of
from flownb.sources.statements import Statement, environment_read

_TOOL = r"""\btool["']?:\s*["']?{}(?![\w-])"""


class Slice:
    """`statements` are the cells' in order, then those that the export wrote, which see each name's last value."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self.statements = statements
        self.changes = Changes(statements)
        self.kept: dict[Statement, set[str]] = {}  # each with the names that it is kept for
        # Who first asked for a name that no statement sets.
        self.missing: dict[str, Statement] = {}
        # The names whose last values are used.
        self.final: set[str] = set()
        self._place = {one: place for place, one in enumerate(statements)}
        self._written = {name for one in statements if one.subject for name in one.sets}
        self._writers: dict[str, list[Statement]] = defaultdict(list)
        self._sources: dict[tuple[Statement, str], list[Statement]] = {}
        self._queue: list[Statement] = []
        self._draws = earlier_draws([one for one in statements if not (one.subject or one.is_main_block)])
        self._postponed = any(one.is_import and "annotations" in one.sets for one in statements)
        # What else a change of each name changes, after the statements so far.
        self._sharing: dict[str, set[str]] = defaultdict(set)
        self._find_writers()

    def _find_writers(self) -> None:
        # A cell that tries out a function which the steps call is no part of the setup, even if that fills a log.
        self._tried = self._called_by_steps()
        made_in: dict[str, object] = {}
        for one in (one for one in self.statements if not one.is_main_block):
            made_in |= dict.fromkeys(one.sets, one.cell)
            changed = set() if one.environment_variable else self.changes.made_by(one)
            if changed and not one.subject:
                beside = {name for name in changed if made_in.get(name) is one.cell}
                changed = (beside | self.changes.made_by(one, but=self._tried)) - self._written
            changed |= self._shared_with(changed | _augmented(one))
            self._follow_sharing(one)
            for name in (one.sets if one.subject else one.sets - self._written) | changed:
                self._writers[name].append(one)

    def _shared_with(self, names: set[str]) -> set[str]:
        return {other for name in names for other in self._sharing[name]}

    def _follow_sharing(self, one: Statement) -> None:
        """After `b = a`, what changes either changes both. After `b = a["x"]`, what changes `b` changes `a`."""
        value = (
            one.node.value if isinstance(one.node, ast.Assign) and isinstance(one.node.targets[0], ast.Name) else None
        )
        source = {root_of(value) or ""} if value and is_part(value) else set()
        shared, rebound = source | self._shared_with(source), one.binds - _augmented(one)
        for name in rebound:
            self._sharing[name] = set(shared)
        for name, others in self._sharing.items():
            if name not in rebound:
                is_same = isinstance(value, ast.Name) and (name in source or not source.isdisjoint(others))
                self._sharing[name] = others | rebound if is_same else others - rebound

    def _called_by_steps(self) -> set[str]:
        last = {name: one for one in self.statements for name in one.sets}

        def used(one: Statement | None) -> set[str]:
            return set() if one is None else one.reads_later | (one.reads_now - one.calls)

        steps = [one for one in self.statements if one.subject]
        names = set(reach(set[str]().union(*map(used, steps)), lambda name: used(last.get(name))))
        code = [*steps, *(last[name] for name in names if name in last and last[name].is_definition)]
        methods = {part.attr for one in code for part in ast.walk(one.node) if isinstance(part, ast.Attribute)}
        return {name for name in names if name in last and last[name].is_definition} | self.changes.own(methods)

    def writers(self, name: str, before: Statement | None = None) -> list[Statement]:
        """The statements that give a name its value, as one statement finds it or at the end."""
        limit = len(self.statements) if before is None else self._place[before]
        found: list[Statement] = []
        for one in reversed([one for one in self._writers[name] if self._place[one] < limit]):
            if found and name in found[0].binds and not (found[0].is_import and one.is_import):
                break
            if not found or name not in found[0].binds or _adds_submodule(found[0], one, name):
                found.insert(0, one)
        return found

    def need(self, names: Iterable[str] = (), statements: Iterable[Statement] = ()) -> None:
        """Keep these statements, what gives these names their last values, and all that any of them needs."""
        for name in sorted(names):
            self._want(name, None, None)
        for one in statements:
            self._keep(one)
        while self._queue:
            while self._queue:
                self._follow(self._queue.pop(0))
            code = "\n".join(one.text for one in self.kept)
            read, prefixes = environment_read(code), variable_prefixes(code)
            for one in self.statements:
                if _sets_up_environment(one, read, prefixes):
                    self._keep(one)

    def need_tools(self, text: str = "", *, every: bool = False) -> None:
        """Keep the tools that YAML names, in this text or in the kept statements."""
        tools = {one.tool: min(one.sets) for one in self.statements if one.tool and one.sets}
        while True:
            source = "\n".join([text, *(one.text for one in self.kept)])
            named = (name for name in tools if every or re.search(_TOOL.format(re.escape(name)), source))
            if not (new := {tools[name] for name in named} - self.final):
                return
            self.need(new)

    def _keep(self, one: Statement) -> set[str]:
        if one not in self.kept:
            self._queue.append(one)
        return self.kept.setdefault(one, set())

    def _want(self, name: str, before: Statement | None, asker: Statement | None) -> list[Statement]:
        writers = self.writers(name, before)
        if before is None:
            self.final.add(name)
        if not writers and asker and (not self._postponed or name in asker.reads_beside_annotations):
            self.missing.setdefault(name, asker)
        for writer in writers:
            self._keep(writer).add(name)
        return writers

    def _follow(self, one: Statement) -> None:
        signature = one.annotated if isinstance(one.node, Function) else set()
        for name in sorted(one.reads_now):
            if one.subject and name in self._written:
                self._sources[one, name] = self._want(name, one if self.writers(name, one) else None, one)
            else:
                at_end = one.subject or name in self._written or (name in signature and name not in one.sets)
                early = None if at_end or (name in one.annotated and not self.writers(name, one)) else one
                self._sources[one, name] = self._want(name, early, one)
        for name in sorted(one.queried - one.reads_now):
            if one.subject or one.is_definition:
                self._want(name, None, None)
            else:
                self._sources[one, name] = self._want(name, one, None)
        if not one.subject:
            for name in reach(one.calls, lambda name: self._reads_when_called(name, one)):
                if (one, name) not in self._sources:
                    self._sources[one, name] = self._want(name, None if name in self._written else one, None)
            self._sources[one, "its draws"] = draws = self._draws.get(one, [])
            for earlier in draws:
                self._keep(earlier)
        for name in sorted(one.reads_later):
            self._want(name, None, one)
        for name in sorted(one.annotated - one.reads_now):
            self._want(name, None, None)

    def _reads_when_called(self, name: str, caller: Statement) -> Iterator[str]:
        for writer in self.writers(name, caller):
            yield from writer.reads_later | writer.reads_now | writer.queried

    def changed_by_steps(self, one: Statement) -> set[str]:
        """The variables that its functions change, if it is a step or one may call it."""
        used = one.subject or not self._tried.isdisjoint(one.sets) or not one.is_definition
        changed = self.changes.made_later(one) if used else set()
        return changed | self._shared_with(changed)

    def computed_from(self, variable: str) -> list[Statement]:
        """The cells' kept statements that use a flow as they run, or use what such a statement gave, in order."""
        found = set(self.writers(variable))
        while True:
            readers = {one for (one, _), sources in self._sources.items() if not found.isdisjoint(sources)}
            if not (new := {one for one in readers if not one.subject} - found):
                return [one for one in self.statements if one in found and not one.subject]
            found |= new

    def ordered(self) -> list[Statement]:
        """The kept statements in the notebook's order, except where one needs a later one first."""
        earlier: dict[Statement, set[Statement]] = {one: set() for one in self.kept}
        chains = {name: [one for one in writers if one in self.kept] for name, writers in self._writers.items()}
        for chain in chains.values():
            for first, second in pairwise(one for one in chain if not one.is_import):
                earlier[second].add(first)
        for (reader, name), sources in self._sources.items():
            earlier[reader].update(one for one in sources if one is not reader)
            last = self._place[sources[-1] if sources else reader]
            for later in chains.get(name, ()):  # which must not overtake the reader
                if self._place[later] > last and later is not reader and not later.is_import:
                    earlier[later].add(reader)
        return _without_repeats(self._sorted(earlier), self.kept)

    def _sorted(self, earlier: dict[Statement, set[Statement]]) -> list[Statement]:
        sorter = TopologicalSorter(earlier)
        try:
            sorter.prepare()
        except CycleError as error:
            for learning in (one for one in error.args[1] if ".learn(" in one.text):
                raise ExportRefused(
                    f"The flow's provider comes from {learning}, and a module cannot learn as it is imported. Run "
                    "`student.save('student.npz')`, then `%flow provider LearnedProvider.load('student.npz')`."
                ) from None
            for flow in (one for one in error.args[1] if one.subject and one.subject.startswith("Flow ")):
                for running in self.computed_from(min(flow.sets))[:1]:
                    raise ExportRefused(
                        f"{flow.subject} needs {running}, which itself needs the flow. Put the plain value that you "
                        "want from it in a variable, as in `best = result.summary.score.idxmax()`, and use that."
                    ) from None
            first, second = error.args[1][:2]
            raise ExportRefused(
                f"{first} and {second} each need the other to come first, because a name is defined again between "
                "them. Restart the kernel and run all cells, or give the second definition a name of its own."
            ) from None
        ready: list[int] = []
        order = []
        while sorter.is_active():
            for one in sorter.get_ready():
                heapq.heappush(ready, self._place[one])
            order.append(self.statements[heapq.heappop(ready)])
            sorter.done(order[-1])
        return order


def _sets_up_environment(one: Statement, read: set[str], prefixes: tuple[str, ...]) -> bool:
    """Whether it sets a variable, other than a key, that is among these or that a provider reads."""
    if isinstance(one.node, ast.Expr) and last_name(one.node.value) == "load_dotenv":
        return True
    name = one.environment_variable
    return bool(name and not names_a_secret(name) and (name.startswith(prefixes) or name in read))


def _augmented(one: Statement) -> set[str]:
    return {name for part in in_scope(one.node) if isinstance(part, ast.AugAssign) for name in may_bind(part.target)}


def _adds_submodule(later: Statement, earlier: Statement, name: str) -> bool:
    """After `import a.b`, an `import a.c` binds the same `a`."""
    both = (later, earlier)
    return all(isinstance(one.node, ast.Import) and not one.aliases(name)[0].asname for one in both)


def _without_repeats(order: list[Statement], kept_for: dict[Statement, set[str]]) -> list[Statement]:
    """A cell that ran twice defines its functions, classes and constants twice. Once is enough."""
    result: list[Statement] = []
    for one in order:
        is_constant = isinstance(one.node, ast.Assign) and isinstance(one.node.value, ast.Constant)
        names = one.sets | one.reads_now
        related = (other.text for other in reversed(result) if names & kept_for[other] and not other.is_import)
        if one.subject or not (one.is_definition or is_constant) or next(related, None) != one.text:
            result.append(one)
    return result
