"""The magics, and the `flowstep` decorator that does the same. They parse their input, call the workspace, and show."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, TypeVar, overload

from IPython.core.magic import Magics, cell_magic, line_magic, magics_class, no_var_expand

from flownb.core.context import FlowContext, scope_of
from flownb.core.errors import UsageError
from flownb.core.trail import frame_of
from flownb.display.trail import TrailView
from flownb.notebook.input_driver import InputDriver
from flownb.notebook.magics import commands, example_commands, improve_command  # noqa: F401, which add commands
from flownb.notebook.magics.arguments import read_step
from flownb.notebook.magics.cell_output import CellOutput
from flownb.notebook.magics.completion import completer_for
from flownb.notebook.magics.hints import hints_for, order_hints
from flownb.notebook.page.cell_flows import draft_for
from flownb.notebook.page.cell_text import keep_questions, skip_comment_above
from flownb.notebook.workspace import Workspace, current_workspace
from flownb.sources.records import StepSource

if TYPE_CHECKING:
    import pandas as pd
    from IPython.core.interactiveshell import InteractiveShell

F = TypeVar("F", bound=Callable[..., Any])


@magics_class
class FlowMagics(Magics):
    workspace: Workspace

    @no_var_expand
    @cell_magic
    def flowstep(self, line: str, cell: str) -> None:
        """Define a step, run it on the results before it, and show the trail.

        ::

            %%flowstep NAME [--prompt | --yaml | --chat] [FLAGS]

        The body is Python with `ctx`, whose last expression or `return` is the result. With --prompt it is a template
        for a model; with --yaml, a `tool`/`params` request; with --chat, the system prompt of a talk with a person.

        A value is a Python expression. It goes in quotes if it has spaces or quotes outside brackets. ::

            --output TYPE      validate the result as this type
            --tools a,b        functions that the model may call
            --system TEXT      a template for the system prompt
            --files EXPR       images or PDFs, as paths or bytes; sees ctx
            --params DICT      sent to the model as it is
            --shots N          show the model the N most similar labelled examples
            --fold EXPR        ask of this list in parts, as {{ items }}, then of the answers; sees ctx
            --size N           the most characters of items in one request of a fold
            --choices EXPR     the answer must be one of these values; sees ctx
            --provider P       this step's own provider, a spec or an object
            --when EXPR        skip the step if this is false; sees ctx
            --each EXPR        run once for each item, as ctx.item; sees ctx
            --fallback FN      a function of ctx, or a list of them, tried after an error
            --effect           it changes the outside world, so it happens at most once
            --key EXPR         the id of what its effects act on, such as ctx.input["id"]
            --volatile         it gives a different value each time
            --cache            Python: keep the result until something that it uses changes
            --depends LIST     files, folders, globs and values that flownb cannot see it use; sees ctx
            --after STEP       put it after that step
            --fresh            ask the model again, compute again, or repeat the effect
            --memory NAME      chat: share a history with other steps
            --history FN       chat: trim the history, given ctx and the messages
            --say LIST         chat: what the person says
        """
        workspace = self.workspace
        with workspace.command():
            body, first_line = workspace.cells.body(line, cell)
            source, given = read_step(line, body, first_line, workspace.cells.current, workspace.namespace)
            _define_and_run(workspace, source, given.values.get("after"), "fresh" in given.switches)

    @no_var_expand
    @cell_magic
    def flowtools(self, line: str, cell: str) -> None:
        """Give steps stand-ins: the tool requests that answer their model calls under `%flow provider tools:yaml`.

        ::

            %%flowtools
            understand:
              tool: parse_order
              params:
                text: {{ input }}

        A tool is any function of the notebook that is marked with @tool.
        """
        workspace = self.workspace
        with workspace.command():
            if line.partition("#")[0].strip():
                raise UsageError("%%flowtools takes nothing on its own line. Put the YAML below it.")
            steps = workspace.add_stand_ins(*workspace.cells.body(line, cell))
            workspace.publish(workspace.current)
            print(f"Stand-ins for: {', '.join(steps) or 'no step'}.")

    @no_var_expand
    @line_magic
    def flow(self, line: str) -> None:
        with self.workspace.command():
            commands.dispatch(self.workspace, line)

    flow.__doc__ = f"Set up, run, edit and export the notebook's flow.\n\n{commands.summary()}"


def _define_and_run(workspace: Workspace, source: StepSource, after: str | None, fresh: bool) -> None:
    draft = draft_for(workspace, source.cell)
    earlier = draft.slots.get(source.name)
    replaces_other_cell = earlier and earlier.definition.source.cell.id not in (None, source.cell.id)
    slot = draft.define(source, after=after)
    if workspace.defining_only:
        return
    notes = [*workspace.adopt_order(draft), *hints_for(slot, draft)]
    if earlier is None and after is None:
        notes += order_hints(slot, draft)
    if replaces_other_cell:
        notes.append(f"This replaces the step {source.name!r} that another cell defined. Rename one to keep both.")
    if slot.pin is not None:
        notes.append(f"The step is pinned, so it did not run. `%flow unpin {source.name}` lets it.")
    running, output = InputDriver(draft), CellOutput(draft)
    # When the page refreshes a stale cell, the user has not asked for its effects or for fresh answers.
    asked_for = not workspace.cells.request.refresh
    try:
        streaming = output.streaming() if source.kind in ("prompt", "chat") else nullcontext()
        with running.then_on_examples([source.name], source.name), streaming:
            running.step(source.name, fresh=fresh and asked_for, effects=asked_for)
    finally:
        notes += draft.input_notes(slot)
        if slot.outcome and isinstance(slot.outcome.entry.value, Iterator):
            notes.append("The result is an iterator, which the first cell to read it will use up. Return a list.")
        notes += running.notes
        if stuck := running.stuck_at:
            notes.append(
                f"This step did not run, because the stale step {stuck!r} before it could not be refreshed. "
                f"Run that one's cell, or hold it with `%flow pin {stuck}`."
            )
        entries, examples = workspace.publish(draft).entries, running.examples_summary(source.name)
        statuses = {entry.step: entry.status for entry in entries}
        status = "stale" if stuck else statuses.get(source.name, "stale")
        slot.definition.displayed = status, slot.result_digest
        output.show(TrailView(draft.name, entries, None if stuck else source.name, notes, examples=examples))


def install(shell: InteractiveShell) -> Workspace:
    """Add the magics to a shell, once: loading the extension again keeps the flows."""
    manager: Any = shell.magics_manager
    if "FlowMagics" not in manager.registry:
        magics = FlowMagics(shell)
        workspace = magics.workspace = Workspace(shell)
        shell.register_magics(magics)
        shell.events.register("pre_run_cell", workspace.before_cell)
        shell.events.register("post_run_cell", workspace.after_cell)
        shell.input_transformers_cleanup.insert(0, skip_comment_above)
        shell.input_transformers_cleanup.insert(1, keep_questions)
        formatters: Any = shell.display_formatter
        formatters.mimebundle_formatter.for_type(FlowContext, _as_trail)
        shell.set_hook("complete_command", completer_for(workspace), re_key="%%?flow")  # type: ignore[no-untyped-call]
    found: Workspace = manager.registry["FlowMagics"].workspace
    return found


def _as_trail(ctx: FlowContext) -> dict[str, str]:
    """A context that ends a cell, such as `orders.run("…")`, shows as its trail."""
    scope = scope_of(current_workspace().up_to_date(ctx))
    return TrailView(scope.run.flow, scope.entries).bundle()


@overload
def flowstep(function: F, /, **options: Any) -> F: ...
@overload
def flowstep(**options: Any) -> Callable[[F], F]: ...
def flowstep(
    function: Any = None, /, *, name: str | None = None, after: str | None = None, fresh: bool = False, **options: Any
) -> Any:
    """`%%flowstep` as a decorator, for editors that cannot see into magics. It takes the options of `Flow.step`."""
    if function is None:
        return lambda function: flowstep(function, name=name, after=after, fresh=fresh, **options)
    workspace = current_workspace()
    with workspace.command():
        if not callable(function):
            raise UsageError(f"@flowstep marks a function, not {function!r}. To name one, write @flowstep(name=...).")
        name = name or getattr(function, "__name__", "")
        source = StepSource(name, "python", workspace.cells.current, function=function, options=options)
        _define_and_run(workspace, source, after, fresh)
    return function


def examples_frame() -> pd.DataFrame:
    """The current flow's examples as a DataFrame, with a row for each example and step."""
    from flownb.notebook.examples import view

    workspace = current_workspace()
    with workspace.variables.during_command():
        return view.frame_of(workspace.current.examples_in_use())


def trail_frame() -> pd.DataFrame:
    """The current flow's trail as a DataFrame, with stale steps marked."""
    workspace = current_workspace()
    with workspace.variables.during_command():
        return frame_of(workspace.current.shown().entries)
