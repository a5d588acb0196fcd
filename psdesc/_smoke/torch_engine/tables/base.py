"""What all tables share: their place in the cluster, and the checks that clients make too."""

import io
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple, TypeVar

import torch
from torch import Tensor

from psdesc._base.errors import InputError
from psdesc._base.wording import suggest
from psdesc._catalog.accessors import DENSE_ACCESSORS, sparse_accessors
from psdesc._catalog.tables import DOUBLE_DENSE_ACCESSOR, DOUBLE_DENSE_TABLE, TableKind
from psdesc._catalog.update_rules import NUMBER_FORMAT
from psdesc._descriptors.document import Document
from psdesc._descriptors.tables import Table
from psdesc._processes.reporter import RoleError
from psdesc._smoke.networks.node import CPU
from psdesc._smoke.torch_engine.tables.rows import RowRule

Files = dict[str, bytes]
"""The parts of one saved table, by name. They travel between processes, which may share no disk."""
Extra = dict[str, Any]
"""State that Paddle's files omit."""


def kind_of(table: Table) -> TableKind | None:
    return "dense" if (table.dialect, table.table_class) == ("pslib", DOUBLE_DENSE_TABLE) else table.kind


class Placement(NamedTuple):
    """The servers that one process stands for."""

    servers: int = 1
    ranks: range = range(1)
    file_rank: int | None = 0
    """The rank that reads the file's dense `dims` as they are; the others derive theirs."""
    seed: int = 0
    device: torch.device = CPU
    gpubox: bool = False


def ranks_of(process: int, processes: int, count: int) -> range:
    """The servers, or the trainers, that a process stands for."""
    return range(process * count // processes, (process + 1) * count // processes)


class ServerTable:
    def __init__(self, table: Table, place: Placement) -> None:
        self.table, self.place = table, place

    def error(
        self, cause: str, field: str = "", index: int | None = None, fix: str | None = None
    ) -> RoleError:
        return table_error(self.table, cause, field, index, fix)

    def save(self, *, settle: bool) -> tuple[Files, Extra]:
        """With `settle`, the table goes on from the rounded values that it wrote."""
        return {}, {}

    def load(self, files: Files, extras: list[Extra]) -> None:
        """`files` are those of all servers, and `extras` of all the processes that saved."""


def table_error(
    table: Table, cause: str, field: str = "", index: int | None = None, fix: str | None = None
) -> RoleError:
    return RoleError(cause, table.node.at(field or None, index), table=table.key, fix=fix)


def require_known_fields(document: Document) -> None:
    for field in document.unknown:
        raise RoleError(
            f"its descriptor does not parse, as there is no field `{field.path}`",
            document.locate(field.path)._replace(line=field.line),
            fix=suggest(field.name, field.known),
        )


def build_accessor(table: Table) -> list[RowRule]:
    """The rules of the table's accessor. Servers and clients both build every table's."""
    dense = DENSE_ACCESSORS[table.dialect]
    double = (table.dialect, table.accessor_class) == ("pslib", DOUBLE_DENSE_ACCESSOR)
    if table.accessor is None and table.accessor_class != dense and not double:
        raise table_error(
            table,
            f"{table.label} names the accessor `{table.accessor_class}`, which is not registered",
            "accessor.accessor_class",
            fix=suggest(table.accessor_class, [*sparse_accessors(table.dialect), dense]),
        )
    return [RowRule(table, rule) for rule in table.sparse_rules]


Line = TypeVar("Line")


def saved_lines(
    read: Callable[[BinaryIO, str], Iterator[Line | None]], data: bytes, file: str
) -> Iterator[Line]:
    """`read` is the reader of a dense or of a sparse part."""
    try:
        for number, line in enumerate(read(io.BytesIO(data), file), 1):
            if line is None:
                raise RoleError(f"line {number} of {file} holds something other than numbers")
            yield line
    except InputError:
        raise RoleError(f"{file} is damaged or cut short") from None


def at_file_precision(matrix: Tensor, number_format: str = NUMBER_FORMAT) -> Tensor:
    return torch.tensor([float(number_format % x) for x in matrix.flatten().tolist()]).view(matrix.shape)
