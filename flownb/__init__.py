"""Build LLM pipelines in a notebook, one step a cell, and ship them as a plain Python module."""

from importlib import import_module
from typing import TYPE_CHECKING

from flownb.core.calls import Call, Reply, Request, ToolCall, Usage
from flownb.core.context import FlowContext
from flownb.core.errors import (
    AccessError,
    BudgetExceeded,
    EffectError,
    FlownbError,
    NotDone,
    NotRecorded,
    ProviderError,
    RateLimited,
    StepError,
    Unavailable,
)
from flownb.core.events import Event
from flownb.core.step import Done, Goto
from flownb.flow import Flow
from flownb.providers.adapters.adapter import ProviderAdapter
from flownb.providers.offline.none import NoneProvider
from flownb.providers.provider import EmbeddingProvider, Provider
from flownb.recording.recording import Recording

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from flownb.batch.estimate import Estimate
    from flownb.batch.results.batch import Batch
    from flownb.chat.engine import FlowEngine
    from flownb.chat.errors import SessionConflict, UnknownSession
    from flownb.chat.turn import Turn
    from flownb.evaluation.comparison import Comparison
    from flownb.evaluation.judge import Judge
    from flownb.evaluation.shares.table import Shares
    from flownb.improving.improvement import Improvement
    from flownb.learning.provider import LearnedProvider
    from flownb.providers.adapters.fallback import FallbackProvider
    from flownb.providers.offline.yaml_tools import ToolsProvider
    from flownb.providers.openai import OpenAIProvider
    from flownb.providers.vendors.provider import VendorProvider
    from flownb.run_log import RunLog
    from flownb.shots.shots import Shots
    from flownb.splitting.chunks import chunks
    from flownb.tools.marks import prompt, resource, tool
    from flownb.tools.mcp import MCPTools
    from flownb.tracing import Tracing

__all__ = [
    "AccessError",
    "Batch",
    "BudgetExceeded",
    "Call",
    "Comparison",
    "Done",
    "EffectError",
    "EmbeddingProvider",
    "Estimate",
    "Event",
    "FallbackProvider",
    "Flow",
    "FlowContext",
    "FlowEngine",
    "FlownbError",
    "Goto",
    "Improvement",
    "Judge",
    "LearnedProvider",
    "MCPTools",
    "NoneProvider",
    "NotDone",
    "NotRecorded",
    "OpenAIProvider",
    "Provider",
    "ProviderAdapter",
    "ProviderError",
    "RateLimited",
    "Recording",
    "Reply",
    "Request",
    "RunLog",
    "SessionConflict",
    "Shares",
    "Shots",
    "StepError",
    "ToolCall",
    "ToolsProvider",
    "Tracing",
    "Turn",
    "Unavailable",
    "UnknownSession",
    "Usage",
    "VendorProvider",
    "chunks",
    "prompt",
    "resource",
    "tool",
]

# Names that are imported on first use, with their modules, so that `import flownb` stays quick.
_LAZY: dict[str, str] = {
    "Batch": "flownb.batch.results.batch",
    "Comparison": "flownb.evaluation.comparison",
    "Estimate": "flownb.batch.estimate",
    "FallbackProvider": "flownb.providers.adapters.fallback",
    "FlowEngine": "flownb.chat.engine",
    "Improvement": "flownb.improving.improvement",
    "Judge": "flownb.evaluation.judge",
    "MCPTools": "flownb.tools.mcp",
    "LearnedProvider": "flownb.learning.provider",
    "OpenAIProvider": "flownb.providers.openai",
    "RunLog": "flownb.run_log",
    "SessionConflict": "flownb.chat.errors",
    "Shares": "flownb.evaluation.shares.table",
    "Shots": "flownb.shots.shots",
    "ToolsProvider": "flownb.providers.offline.yaml_tools",
    "Tracing": "flownb.tracing",
    "Turn": "flownb.chat.turn",
    "UnknownSession": "flownb.chat.errors",
    "VendorProvider": "flownb.providers.vendors.provider",
    "chunks": "flownb.splitting.chunks",
    "prompt": "flownb.tools.marks",
    "resource": "flownb.tools.marks",
    "tool": "flownb.tools.marks",
}

if not TYPE_CHECKING:  # a type checker would take any name for an attribute

    def __getattr__(name):
        if name == "serving":
            return import_module("flownb.serving")
        if name not in _LAZY:
            raise AttributeError(f"module 'flownb' has no attribute {name!r}")
        return getattr(import_module(_LAZY[name]), name)

    def __dir__():
        return __all__  # for Tab completion


def load_ipython_extension(shell: "InteractiveShell") -> None:
    """Called by `%load_ext flownb`."""
    from flownb.notebook.magics.magics import install

    install(shell)
