"""`%flow export`: brings a draft's trail up to date, and hands the notebook to `flownb.export` as plain records."""

from __future__ import annotations

import ast
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flownb.core.errors import FlownbError, describe
from flownb.core.trail import Entry
from flownb.export.exporter import Export, checked_path, prepare
from flownb.export.refusal import ExportRefused
from flownb.notebook.draft import Draft
from flownb.notebook.examples.branches import branches_of
from flownb.notebook.input_driver import InputDriver
from flownb.notebook.page.cell_text import comment_above
from flownb.notebook.scorer_source import scorer_statements
from flownb.notebook.staleness.review import Outcome, needs_of
from flownb.notebook.workspace import Workspace
from flownb.providers.choice import resolve
from flownb.sources.records import Cell, FlowSource, NotebookSource
from flownb.sources.statements import statements_of


def export(draft: Draft, path: str | os.PathLike[str], *, tests: bool = False, force: bool = False) -> str:
    """Write the draft as a module, and return the report."""
    return checked_export(draft, checked_path(path, tests=tests), tests=tests).write(force=force)


def checked_export(draft: Draft, path: Path, *, tests: bool, held: Mapping[str, Any] | None = None) -> Export:
    """`held` has the results pinned in an earlier export's tests, reused for steps that are volatile or fell back."""
    workspace, page = draft.workspace, draft.workspace.cells.page
    with workspace.one_run_at_a_time:
        notes = [*workspace.adopt_order(draft), *draft.left_out(), *workspace.page_diff.notes(draft)]
        draft.plan.steps_to_run()  # rebuilds the steps, and raises if the flow cannot run
        _reuse_results(draft, held or {})
        if draft.talk:
            notes += draft.talk.become_script()
        if draft.examples:
            notes += draft.examples.export_notes()
        notes += _run_stale_steps(draft)
        flows = {other: _source_of(other) for other in workspace.drafts.values()}
        steps, shown = draft.plan.steps.values(), _cells_shown(workspace)
        cells = [*(cell for cell in shown if page.place_of(cell) is None), *workspace.cells.log]
        ordinary = [cell for cell in shown if cell in cells]  # without the steps' cells
        notebook = NotebookSource(
            flow=flows[draft],
            input=draft.input,
            config=draft.plan.config,
            provider=resolve(draft.plan.provider, workspace.namespace),
            volatile={step.name for step in steps if step.volatile and not step.effect},
            lines={name: lines for name, slot in draft.slots.items() if (lines := draft.lines(slot))},
            flows=list(flows.values()),
            cells=cells,
            page=shown,
            absences={
                cell: place.gone for cell in workspace.cells.log if (place := page.place_of(cell)) and place.gone
            },
            stand_ins=[(stand_ins.cell, stand_ins.text) for stand_ins in workspace.stand_ins],
            namespace=workspace.namespace,
            branches=branches_of(draft.examples) if tests and draft.examples else (),
            scorer_statements=scorer_statements(draft, ordinary),
            scorers=draft.plan.scorers,
        )
        result = prepare(notebook, path, needs_of(draft), tests=tests)
    result.remarks[:0] = notes
    return result


def _cells_shown(workspace: Workspace) -> list[Cell]:
    """The page's cells from the top, each as it last ran.

    A merged or split cell has never run with its present text. That text is used if each of its statements has run.
    """
    ran = {ast.dump(statement.node): cell for cell in workspace.cells.log for statement in statements_of(cell)}
    cells: list[Cell] = []
    for place in workspace.cells.page.places:
        if place.gone:
            continue
        last_run = place.runs[-1] if place.runs else []
        is_unchanged = last_run and place.reads_as(last_run[0].source)
        statements = [] if is_unchanged or place.step_name else statements_of(Cell(0, place.text))
        sources = [ran.get(ast.dump(statement.node)) for statement in statements]
        if sources and sources[0] and all(sources):
            cells.append(Cell(sources[0].number, place.text, place.id))
        else:
            cells += last_run
    return cells


def _reuse_results(draft: Draft, results: Mapping[str, Any]) -> None:
    """Give volatile steps, and steps with fallbacks, their results from an earlier export, so they do not run."""
    for name, step in draft.plan.steps.items():
        if name in results and not step.effect and (step.volatile or step.fallbacks):
            entry = Entry(name, "ok" if step.volatile else "fallback", results[name])
            slot = draft.slots[name]
            slot.outcome, slot.due = Outcome(entry, draft.workspace.variables.now().of(entry.value)), None


def _run_stale_steps(draft: Draft) -> list[str]:
    """Run the stale steps, and return notes for the report."""
    driver = InputDriver(draft)
    try:
        # Export refuses a flow with a pin, so running its steps would only waste money.
        if not any(slot.pin for slot in draft.slots.values()):
            driver.stale()
    except FlownbError as error:
        if driver.stuck_at is None:
            raise
        step = draft.slot(driver.stuck_at).definition.source
        raise ExportRefused(
            f"Step {step.name!r} ({step.cell}) could not be brought up to date. {describe(error)}"
        ) from error
    finally:
        draft.workspace.publish(draft)
    return [] if draft.workspace.defining_only else driver.notes


def _source_of(draft: Draft) -> FlowSource:
    steps = [slot.definition.source for slot in draft.slots.values()]
    comments = {step.name: comment_above(step.cell) for step in steps}
    entries = draft.review().entries
    looked_up = {name for slot in draft.slots.values() if slot.outcome for name in slot.outcome.looked_up}
    pickers = {name: slot.definition.label_picker(now=True) for name, slot in draft.slots.items()}
    shots = {name: [(shot.input, shot.answer) for shot in one.pool.shots] for name, one in pickers.items() if one}
    variable, settings = draft.variable, dict(draft.settings)
    return FlowSource(variable, draft.name, steps, entries, settings, comments, draft.taken_over, looked_up, shots)
