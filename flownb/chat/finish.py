"""A chat step's tools. With `output=` there is one more, through which the model hands over the step's result."""

from __future__ import annotations

import json
from typing import Any

from flownb.core.context import FlowContext
from flownb.core.errors import ToolError
from flownb.core.step import Done
from flownb.llm.actions import ChatAction
from flownb.llm.extraction import Invalid, extraction_of
from flownb.tools.arguments import by_schema
from flownb.tools.marks import Mark
from flownb.tools.toolbox import Tool, Toolbox, ToolRequest

_DESCRIPTION = "Hand over the result, once the person has given all that it needs. Until then, ask them."


class ChatTools(Toolbox):
    # A tool rather than a response format, which would keep the model from talking.
    def __init__(self, action: ChatAction) -> None:
        super().__init__(action.tools)
        self._extraction = None if action.output is None else extraction_of(action.output)
        self._finish = None
        if self._extraction is not None:
            name = "finish"
            while name in self:
                name += "_step"
            self._finish = self[name] = Tool(Mark("tool", name, _DESCRIPTION), lambda: None)

    def definitions(self) -> list[dict[str, Any]]:
        definitions = super().definitions()
        if self._extraction is not None:
            definitions[-1]["parameters"] = self._extraction.schema
        return definitions

    def call(self, request: ToolRequest, ctx: FlowContext, project_dir: Any = None) -> Any:
        if self._extraction is None or self.find(request) is not self._finish:
            return super().call(request, ctx, project_dir)
        schema = self._extraction.schema
        arguments = by_schema(dict(request.arguments), schema, schema.get("$defs", {}))
        try:
            return Done(self._extraction.read(json.dumps(arguments)))
        except Invalid as invalid:
            raise ToolError(f"That is not valid: {invalid}.") from None

    def result_in(self, text: str) -> Done | None:
        """The result, where a model has written it out as its whole reply instead of calling the tool."""
        bare = text.strip().removeprefix("```json").strip("`").strip()
        if self._extraction is None or not (bare.startswith("{") and bare.endswith("}")):
            return None
        try:
            return Done(self._extraction.read(bare))
        except Invalid:
            return None
