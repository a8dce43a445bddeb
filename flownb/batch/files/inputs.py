"""A file's rows as a flow's inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

import yaml

from flownb.batch.files.formats import Columns
from flownb.batch.table import find_column, plain
from flownb.core.errors import InvalidInput
from flownb.core.stored import adapter, input_from
from flownb.values.text import as_data, text_or_type


class FileRow(dict[str, Any]):
    """A row as a dict whose keys ignore case and surrounding spaces: `text` also finds the column `Text`."""

    __slots__ = ()

    def _found(self, name: object) -> list[Any]:
        return [value for label, value in self.items() if plain(label) == plain(name)]

    def __missing__(self, name: str) -> Any:
        if len(found := self._found(name)) != 1:
            raise KeyError(name)
        return found[0]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or len(self._found(name)) == 1

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __copy__(self) -> FileRow:
        return FileRow(self)


for _dumper in (yaml.Dumper, yaml.SafeDumper):  # PyYAML does not treat a subclass as a dict
    yaml.add_representer(FileRow, yaml.SafeDumper.represent_dict, _dumper)


def inputs_in(chunks: Iterable[Columns], column: str | None, input_type: Any) -> Iterator[list[Any]]:
    """Each chunk's inputs: the cells of `column`, or else whole rows, as `input_type` if the flow has one."""
    schema = {} if input_type is None else schema_of(input_type)
    numbers = count(1)
    for columns in chunks:
        if column is not None:
            yield list(columns.values())[find_column(columns, column)]
        else:
            rows = [FileRow(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
            yield rows if input_type is None else [_typed(row, next(numbers), input_type, schema) for row in rows]


def schema_of(kind: Any, **options: Any) -> dict[str, Any]:
    from pydantic import PydanticUserError

    try:
        return adapter(kind).json_schema(**options)
    except PydanticUserError:  # a field has no JSON form; validation will report which
        return {}


def _typed(row: FileRow, number: int, input_type: Any, schema: dict[str, Any]) -> Any:
    """Columns that are not fields are ignored. A field with a default gets that default for an empty cell."""
    given = {name: row[name] for name in schema.get("properties", row) if name in row}
    given = {name: cell for name, cell in given.items() if cell is not None or name in schema.get("required", ())}
    try:
        return input_from(as_data(given, text_or_type), input_type)
    except InvalidInput as error:
        raise InvalidInput(f"Row {number:,} under the header does not fit the flow's `input_type`. {error}") from None
