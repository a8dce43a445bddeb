"""How a failure is shown under a cell: flownb's errors as their message, the user's own with only the user's frames."""

from __future__ import annotations

import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import FrameType, TracebackType
from typing import TYPE_CHECKING

from flownb.core.errors import FlownbError, hide_keys, root_cause
from flownb.display.html import shown

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


@contextmanager
def short_errors(shell: InteractiveShell) -> Iterator[None]:
    """Changes only how IPython prints an error. A bug in flownb itself keeps its whole traceback."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        frames = error.__traceback__  # taken now, before IPython's own frames are added
        is_from_notebook = any(frame.f_globals is shell.user_ns for frame, _ in traceback.walk_tb(frames))
        if is_from_notebook or isinstance(error, (FlownbError, KeyboardInterrupt)):
            hide_keys(error)  # it may quote the magic's line, and a notebook saves an error's message too
            vars(error)["_render_traceback_"] = partial(_rendered, error, frames, shell)
        raise


def _rendered(error: BaseException, frames: TracebackType | None, shell: InteractiveShell) -> list[str]:
    cause = root_cause(error.with_traceback(frames))
    frames = _trimmed(cause)
    message = f"\x1b[31m{type(error).__name__}\x1b[0m: {error}"
    if frames is None:
        return [shown(message)]
    lines = shell.InteractiveTB.structured_traceback(type(cause), cause, frames, tb_offset=0)
    # The traceback ends with the cause's message. flownb's own is added only if it has further lines, such as a hint.
    if cause is not error and not isinstance(cause, FlownbError) and "\n" in str(error):
        lines = [*lines, message]
    return [shown(line) for line in lines]


def traceback_text(error: BaseException) -> str:
    """An error's traceback without flownb's frames, as plain text."""
    cause = root_cause(error)
    return shown("".join(traceback.format_exception(type(cause), cause, _trimmed(cause))))


def _trimmed(error: BaseException, seen: frozenset[int] = frozenset()) -> TracebackType | None:
    """Take flownb's frames out of an error's traceback, and out of those that led to it."""
    kept: TracebackType | None = None
    links, link = [], error.__traceback__
    while link is not None:
        links.append(link)
        link = link.tb_next
    for link in reversed(links):
        if _is_the_users(link.tb_frame):
            kept = TracebackType(kept, link.tb_frame, link.tb_lasti, link.tb_lineno)
    for earlier in (error.__cause__, error.__context__):
        if earlier is not None and id(earlier) not in seen:
            _trimmed(earlier, seen | {id(error)})
    error.__traceback__ = kept
    return kept


def _is_the_users(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__") or "jinja2"  # a compiled template may have no name
    file = frame.f_code.co_filename  # "<string>" for a flag's expression, which has no lines to show
    return not file.startswith((_PACKAGE, "<string>")) and not module.startswith(("jinja2", "contextlib"))
