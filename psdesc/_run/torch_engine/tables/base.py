"""What all tables share: their place in the cluster, and the checks that clients make too."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from psdesc._core.catalog.accessors import DENSE_ACCESSORS, sparse_accessors
from psdesc._core.catalog.tables import DOUBLE_DENSE_ACCESSOR, DOUBLE_DENSE_TABLE, TableKind
from psdesc._core.catalog.update_rules import NUMBER_FORMAT
from psdesc._core.wording import suggest
from psdesc._job.descriptors.document import Document
from psdesc._job.descriptors.tables import Table
from psdesc._processes.reporter import RoleError
from psdesc._run.networks.node import CPU
from psdesc._run.torch_engine.tables.rows import RowRule

Saved = dict[str, Any]
"""What Paddle's files would hold of a table, as tensors at their precision: see each table's `save`."""
Extra = dict[str, Any]
"""State that Paddle's files omit."""


def kind_of(table: Table) -> TableKind | None:
    return "dense" if (table.dialect, table.table_class) == ("pslib", DOUBLE_DENSE_TABLE) else table.kind


class ServerRanks(NamedTuple):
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
    def __init__(self, table: Table, place: ServerRanks) -> None:
        self.table, self.place = table, place
        self.ids = [table.id]
        """Of all the tables that it holds: those of a bundle."""

    def error(
        self, cause: str, field: str = "", index: int | None = None, fix: str | None = None
    ) -> RoleError:
        return table_error(self.table, cause, field, index, fix)

    def save(self, *, settle: bool) -> tuple[Saved, dict[int, Extra]]:
        """With `settle`, the table goes on from the rounded values. The extras are by table id."""
        return {}, {}

    def load(self, saved: Saved) -> None:
        """What any of the servers saved. A sparse table may get its rows in several calls."""

    def restore(self, extras: Mapping[int, list[Extra]]) -> None:
        """After every `load`, with the extras of all the processes that saved."""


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


def at_file_precision(matrix: Tensor, number_format: str = NUMBER_FORMAT) -> Tensor:
    """As if printed and read again: with 6 decimals for `%f`, and else with 6 digits."""
    exact = matrix.double()
    scale = 1e6 if number_format == "%f" else 10 ** (5 - exact.abs().log10().floor())
    rounded = (exact * scale).round() / scale
    return torch.where(rounded.isfinite(), rounded, exact).float()
