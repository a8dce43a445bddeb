"""A module reads its keys from the environment, however the notebook gave them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from flownb.core.system.secrets import HIDDEN, names_a_secret, redact, remember_key
from flownb.export.writing.python_source import quoted, replaced
from flownb.sources.scoping import last_name
from flownb.sources.statements import Statement, parse

_KEY = re.compile(r"\b(?:sk|gsk|hf|ghp|xox[bp])[-_](?=[\w-]*\d)[\w-]{20,}")
_SURELY_SECRET = re.compile(r"(api_?key|password|secret)$", re.IGNORECASE)
_RANDOM = re.compile(r"(?=.*\d.*\d)(?=.*[A-Za-z])[\w.+/=-]{16,}")
_LOGIN = re.compile(r"[\w+]+://[^\s/:@{]*:[^\s/@{]+@\S+$")  # a URL with a password
_WITH_DEFAULT = ("getenv", "get", "setdefault")


class KeyRemover:
    """Replaces keys in source with `os.getenv(...)`. `variables` maps each environment variable to its key."""

    def __init__(self, namespace: dict[str, object]) -> None:
        self.variables: dict[str, str] = {}
        self._namespace = namespace

    def without(self, statement: Statement) -> Statement:
        text = self.removed(statement.text)
        if text == statement.text:
            return statement
        node = ast.increment_lineno(parse(text).body[0], statement.lines.start - 1)
        return replace(statement, text=text, node=node)

    def removed(self, source: str) -> str:
        codes = {node: code for name, node in _named_values(parse(source)) if (code := self._in_place_of(name, node))}
        for key in _KEY.findall(source):
            remember_key(key)
        # A key in a comment is masked. Any other key that is left makes `write_module` refuse.
        return re.sub(r"""(?m)#[^"'\n]*$""", lambda comment: redact(comment[0]), replaced(source, codes))

    def _in_place_of(self, name: str, node: ast.expr) -> str | None:
        if isinstance(node, ast.Call) and names_a_secret(name) and last_name(node) in ("getpass", "input"):
            return self._reading(name, str(self._namespace.get(name, "")))
        if not isinstance(node, ast.Constant) or not isinstance(node.value, str):
            return None
        scheme, key = ("Bearer ", node.value[7:]) if node.value.startswith("Bearer ") else ("", node.value)
        if not _is_key(name, key):
            return None
        remember_key(key)
        return f"{quoted(scheme)} + {self._reading(name, key)}" if scheme else self._reading(name, key)

    def _reading(self, name: str, key: str) -> str:
        """Source that reads the key from the environment."""
        variable = re.sub(r"\W", "_", name).upper() or "API_KEY"
        if not names_a_secret(variable):
            if not _LOGIN.match(key):
                variable += "_KEY"
            elif not variable.endswith(("URL", "URI")):
                variable += "_URL"
        if self.variables.setdefault(variable, key) != key:
            return self._reading(f"OTHER_{variable}", key)
        return f'os.getenv("{variable}", "")'


def _is_key(name: str, text: str) -> bool:
    """Judged by the text's shape, by a provider having been given it, or by the name that it is assigned to."""
    if _KEY.fullmatch(text) or _LOGIN.match(text) or (text != HIDDEN and redact(text) == HIDDEN):
        return True
    if _SURELY_SECRET.search(name) and len(text) >= 12 and not re.search(r"\s", text):
        return True
    return bool(names_a_secret(name) and _RANDOM.fullmatch(text))


def _named_values(node: ast.AST, name: str = "") -> Iterator[tuple[str, ast.expr]]:
    """Each expression outside f-strings, with the name of the variable, argument or entry that it is the value of."""
    if isinstance(node, ast.expr):
        yield name, node
    names: dict[ast.AST | None, object] = {}
    match node:
        case ast.JoinedStr():
            return
        case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target):
            names[node.value] = last_name(target) or getattr(getattr(target, "slice", None), "value", "")
        case ast.keyword():
            names[node.value] = name
        case ast.Call(args=[ast.Constant(value=str(entry)), default]) if last_name(node) in _WITH_DEFAULT:
            names[default] = entry
        case ast.Call():  # with the service's name, so that no other service is ever sent OPENAI_API_KEY
            service = (last_name(node) or "").removesuffix("Provider")
            names = {word: f"{service}_{word.arg}" if word.arg == "api_key" else word.arg for word in node.keywords}
        case ast.arguments():
            last_first = zip(reversed(node.posonlyargs + node.args), reversed(node.defaults), strict=False)
            pairs = (*last_first, *zip(node.kwonlyargs, node.kw_defaults, strict=True))
            names = {default: parameter.arg for parameter, default in pairs}
        case ast.Dict():
            names = {value: getattr(key, "value", "") for key, value in zip(node.keys, node.values, strict=True)}
    for child in ast.iter_child_nodes(node):
        yield from _named_values(child, str(names.get(child) or ""))
