"""What all checks share: the files, the program, and what is known of the cluster."""

import re
from functools import cached_property
from typing import TYPE_CHECKING

from psdesc._catalog.classes import Mode
from psdesc._catalog.ops import GRADIENT_SUFFIX
from psdesc._descriptors.document import Document, Node
from psdesc._descriptors.job import Descriptors
from psdesc._descriptors.tables import Table, tables_of
from psdesc._program.model import Model, Program
from psdesc._program.one_ps_layout import TableGroup, one_ps_tables
from psdesc._validate.placement import Placed, Wanted, as_wanted, match

if TYPE_CHECKING:
    from psdesc._program.pslib_layout import ProgramTables

SLOT_WORKERS = ("DownpourWorker", "DownpourWorkerOpt")
"""These pull and push sparse rows themselves. Under the others, ops do."""
DOWNPOUR_WORKERS = (*SLOT_WORKERS, "DownpourLiteWorker")
_CVM_OPS = ("cvm", "fused_seqpool_cvm")


class Job:
    """What is being validated."""

    def __init__(self, descriptors: Descriptors, model: Model | None) -> None:
        self.descriptors, self.model = descriptors, model

    @cached_property
    def mode(self) -> Mode:
        return "async" if self.pslib else self.descriptors.mode

    @cached_property
    def pslib(self) -> bool:
        return self.descriptors.dialect == "pslib"

    @property
    def programs(self) -> tuple[Program, ...]:
        return self.model.programs if self.model else ()

    @cached_property
    def rank(self) -> int | None:
        """The rank that the server descriptor was written for, if a file says."""
        if self.descriptors.manifest:
            return self.descriptors.rank
        ranks = [int(doc.message.mpi_rank) for doc in self.descriptors.trainer_descs]
        return (
            ranks[0] if ranks and 0 <= ranks[0] < self.descriptors.trainer_descs[0].message.mpi_size else None
        )

    @cached_property
    def groups(self) -> list[TableGroup]:
        """The one-PS tables of the program."""
        heter = self.descriptors.cluster.heter_trainers and self.mode != "gpubox"
        return (
            one_ps_tables(self.model, "heter" if heter else self.mode)
            if self.model and not self.pslib
            else []
        )

    @cached_property
    def layouts(self) -> "list[ProgramTables]":
        """The PSLib tables of each program."""
        if not self.model or not self.pslib:
            return []
        from psdesc._program.pslib_layout import pslib_tables

        return pslib_tables(self.model)

    @cached_property
    def wanted(self) -> list[Wanted]:
        """The tables that the program asks for."""
        if not self.model:
            return []
        if self.pslib:
            sparse = {use.id: use.parameter for layout in self.layouts for use in layout.sparse}
            return [Wanted(i, "sparse", var.name, var.shape[-1]) for i, var in sparse.items()] + [
                Wanted(group.id, "dense", None, group.size, group.kind == "data_norm")
                for layout in self.layouts
                for group in layout.dense
            ]
        return [
            Wanted(group.id, "sparse", group.name, group.width)
            if group.kind == "sparse"
            else Wanted(group.id, "dense", None, group.size, group.kind == "data_norm")
            for group in self.groups
            if group.parameters
        ] + [Wanted(len(self.groups), "barrier", None, 0)]

    @cached_property
    def sides(self) -> dict[Document, list[Placed]]:
        """The tables of each file that has any: the servers' first, and then the clients'."""
        files = self.descriptors
        documents = [doc for doc in (files.server, files.worker, files.fleet) if doc]
        tables = {
            doc: found
            for doc in documents
            if (found := [t for t in tables_of(doc) if t.node.message.ByteSize()])
        }
        reference = max(tables.values(), key=lambda found: len({table.id for table in found}), default=[])
        return {doc: self._place(found, reference) for doc, found in tables.items()}

    def _place(self, tables: list[Table], reference: list[Table]) -> list[Placed]:
        if self.pslib:
            # Here the TrainerDesc names the ids, and no op does.
            by_id = {entry.id: entry for entry in self.wanted}
            return [Placed(table, by_id.get(table.id), table.id) for table in tables]
        matches = match(tables, self.wanted if self.model else list(map(as_wanted, reference)))
        return [
            Placed(table, entry if self.model else None, entry.id if entry else table.id)
            for table, entry in zip(tables, matches, strict=True)
        ]

    @cached_property
    def placed(self) -> list[Placed]:
        """The servers' tables or, with a worker file alone, what it says that they are."""
        return next(iter(self.sides.values()), [])

    @cached_property
    def by_id(self) -> dict[int, Placed]:
        """By the id that each should have, so that a wrong id is reported once."""
        return {entry.meant_id: entry for side in reversed(self.sides.values()) for entry in reversed(side)}

    @cached_property
    def may_be_federated(self) -> bool:
        """With `local_sparse`, a geo job has served tables beside its geo tables."""
        return bool(self.descriptors.manifest) or any(placed.table.kind == "geo" for placed in self.placed)

    @cached_property
    def under_cvm(self) -> set[str]:
        """The embeddings whose first two columns a `cvm` op reads as show and click."""
        tables: set[str] = set()
        for program in self.programs:
            rows: set[str] = set()
            for op in reversed(program.forward_ops):
                if op.type in _CVM_OPS:
                    rows.update(op.inputs.get("X", ()))
                elif rows and not rows.isdisjoint(op.output_names):
                    rows.update(op.inputs.get("X", ()), op.inputs.get("Input", ()))
            tables.update(lookup.table for lookup in program.lookups if lookup.output in rows)
        return tables

    @cached_property
    def has_cvm_op(self) -> bool:
        """One such op changes how Paddle pushes every table."""
        return any(op.type == "cvm" for program in self.programs for op in program.forward_ops)


class Trainer:
    """One TrainerDesc of a job."""

    def __init__(self, job: Job, root: Node, index: int | None) -> None:
        """`index` is that of its program, where that is known."""
        self.job, self.root, self.index = job, root, index

    @property
    def program(self) -> Program | None:
        return None if self.index is None else self.job.programs[self.index]

    @property
    def layout(self) -> "ProgramTables | None":
        return self.job.layouts[self.index] if self.job.pslib and self.index is not None else None

    @property
    def is_torch(self) -> bool:
        return self.program is not None and self.program.module is not None

    @property
    def worker(self) -> str:
        return str(self.root.message.device_worker_name)

    @property
    def config(self) -> Node:
        """The one `program_config` that workers read."""
        return self.root.children("downpour_param.program_config")[0]

    def lacks(self, name: str) -> bool:
        """Whether the program is known to have no such variable, even after its backward pass is added."""
        return self.program is not None and gradient_of(name) not in self.program.variables


def gradient_of(name: str) -> str:
    """The variable that `name` is a gradient of, or else `name`. A later loss's start with `grad/`."""
    variable, suffix, _ = name.partition(GRADIENT_SUFFIX)
    return re.sub("^(grad/)+", "", variable) if suffix else name
