"""One descriptor file, and positions in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from psdesc._core.errors import InputError
from psdesc._core.findings import Location
from psdesc._core.schema.messages import Message, Schema, new_message
from psdesc._core.schema.parser import UnknownField, field_lines, parse_text
from psdesc._job.descriptors.secrets import without_password_parts

Role = Literal["worker", "server", "fleet", "trainer"]
SCHEMAS: dict[Role, Schema] = {"worker": "one_ps", "server": "one_ps", "fleet": "pslib", "trainer": "trainer"}
UNORDERED_LISTS = frozenset({"stat_var_names", "check_nan_var_names", "skip_ops", "skip_op"})
"""Workers treat each entry of these alike, and scripts often fill them from a set."""


def enclosing(path: str) -> str:
    """The path of the block or list around a field; "" at the top."""
    return path[: max(path.rfind("."), path.rfind("["), 0)]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Document:
    """One descriptor file."""

    role: Role
    file: str
    """The name that findings show."""
    message: Message
    text: str | None = None
    """None for a binary file."""
    unknown: tuple[UnknownField, ...] = ()
    spellings: Mapping[str, int] = field(default_factory=dict)
    """See `Parsed.spellings`."""
    mark: str | None = None
    """See `editor_mark`."""
    container: Location | None = None
    """For the `fleet_desc` inside a TrainerDesc, the place of that string."""

    @property
    def root(self) -> "Node":
        return Node(self, "", self.message)

    @cached_property
    def _lines(self) -> dict[str, int]:
        return field_lines(self.text, new_message(SCHEMAS[self.role])) if self.text else {}

    def locate(self, path: str) -> Location:
        """Where `path` is written; for an absent field, the line of the nearest block around it."""
        if self.container:
            return self.container._replace(field=f"{self.container.field}.{path}".rstrip("."))
        place = path
        while place and place not in self._lines:
            place = enclosing(place)
        return Location(self.file, self._lines.get(place, 1 if self.text else None), path or None)

    @cached_property
    def embedded_fleet(self) -> "Document | None":
        """A TrainerDesc's `fleet_desc`. Raises `InputError`, at the string's line, if it does not parse."""
        if self.role != "trainer" or not self.message.fleet_desc:
            return None
        at, text = self.locate("fleet_desc"), self.message.fleet_desc
        try:
            message, unknown, _ = parse_text(text, new_message("pslib"), file=self.file)
        except InputError as error:
            moved = (
                replace(found, line=at.line, field="fleet_desc", message=f"In `fleet_desc`: {found.message}")
                for found in error.findings
            )
            raise InputError(*moved) from None
        unknown = tuple(entry._replace(line=at.line) for entry in without_password_parts(unknown, text))
        return Document(role="fleet", file=self.file, message=message, unknown=unknown, container=at)


class Node(NamedTuple):
    """A message that knows where it is written. Read its values from `message`."""

    document: Document
    path: str
    message: Any

    def _path(self, name: str) -> str:
        return f"{self.path}.{name}" if self.path else name

    def child(self, name: str) -> "Node":
        """The block at a dotted `name`; an absent one holds the defaults."""
        message = self.message
        for step in name.split("."):
            message = getattr(message, step)
        return Node(self.document, self._path(name), message)

    def children(self, name: str) -> "list[Node]":
        path, items = self.child(name)[1:]
        return [Node(self.document, f"{path}[{index}]", item) for index, item in enumerate(items)]

    def has(self, name: str) -> bool:
        return bool(self.message.HasField(name))

    def at(self, name: str | None = None, index: int | None = None) -> Location:
        """The place of a field of this block, or of the block. The first call reads the file again."""
        path = self._path(name) if name else self.path
        return self.document.locate(path if index is None else f"{path}[{index}]")
