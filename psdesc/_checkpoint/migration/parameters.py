"""Where a job keeps each of its parameters."""

import re
from collections import Counter
from collections.abc import Collection
from functools import cached_property
from typing import Literal, NamedTuple

from psdesc._checkpoint.migration.matching.graph import Network
from psdesc._core.errors import cannot_run
from psdesc._core.findings import Location
from psdesc._core.wording import sentence
from psdesc._job.job import Job
from psdesc._job.tables import JobTable
from psdesc._model.model import Program

_DENSE_TABLE = re.compile(r"(dense|data_norm)(_[1-9]\d*)?")


class Parameter(NamedTuple):
    """Without a program, a whole dense table is one."""

    name: str
    shape: tuple[int, ...]
    """The rows of a sparse table count only where a program declares them."""
    table: JobTable | None = None
    offset: int = 0
    """In a dense table."""
    program: Program | None = None

    @property
    def kind(self) -> Literal["sparse", "dense", "geo", "untrained"]:
        if self.table is None:
            return "untrained"
        return "geo" if self.table.kind == "geo" else "sparse" if self.table.kind == "sparse" else "dense"

    @property
    def is_loaded(self) -> bool:
        """Whether Paddle's servers take it from a checkpoint."""
        return self.kind in ("sparse", "dense")

    @property
    def counters(self) -> int:
        return self.table.accessor.counters if self.table and self.table.accessor else 0

    @property
    def width(self) -> int:
        """The weights in a row of an embedding."""
        return self.shape[-1] - self.counters

    @property
    def shown_shape(self) -> str:
        return " x ".join(f"{size:,}" for size in self.shape)

    @property
    def at(self) -> Location:
        if self.program:
            return self.program.source(self.name)
        return self.table.node.at() if self.table else Location()


class JobParameters:
    """Raises `CannotRunError` if there is no table, or the program is another job's."""

    def __init__(self, job: Job, *, follow_dataflow: bool) -> None:
        self.job = job
        if not job.tables:
            at = Location(job.descriptors.documents[0].file)
            raise cannot_run("These descriptors hold no table.", at, fix="Give the whole folder.")
        self.tables = [table for table in job.tables if table.kind != "barrier"]
        counters = {t.name or "": t.accessor.counters for t in self.tables if t.accessor}
        self.network = Network(job.model, counters) if job.model and follow_dataflow else None
        self.by_name = self._of_program(self.network) if self.network else self._of_tables()

    @cached_property
    def embeddings(self) -> dict[str, Parameter]:
        looked_up = self.network.embeddings if self.network else ()
        return {n: p for n, p in self.by_name.items() if p.kind in ("sparse", "geo") or n in looked_up}

    @property
    def feeds(self) -> list[str]:
        return list(self.network.feeds) if self.network else []

    def _of_tables(self) -> dict[str, Parameter]:
        found: dict[str, Parameter] = {}
        counts: Counter[str] = Counter()
        for table in self.tables:
            if table.kind == "dense":
                stem = (
                    "data_norm"
                    if table.dense_rule.kind and table.dense_rule.kind.sums_statistics
                    else "dense"
                )
                name = f"{stem}_{counts[stem]}" if counts[stem] else stem
                counts[stem] += 1
                found[name] = Parameter(name, (table.fea_dim,), table)
            else:
                found[table.key] = Parameter(table.key, (0, table.identity.size or 0), table)
        return found

    def _of_program(self, network: Network) -> dict[str, Parameter]:
        job, found = self.job, {}
        tables = {table.id: table for table in self.tables}
        for group in job.groups:
            table, program = tables.pop(group.id, None), job.programs[group.program]
            sparse = group.kind == "sparse"
            wanted = ("sparse", group.name, group.width) if sparse else ("dense", None, group.size)
            fits = table and table.identity[1:4] == wanted
            if not table or not (fits or (table.kind == "geo" and table.name == group.name)):
                what = f"`{group.name}`, {group.width:,} wide" if sparse else f"{group.size:,} dense values"
                raise _other_job(
                    f"Table {group.id} of this program holds {what}, and the descriptors' does not.", job
                )
            if not sparse and table.members and table.members != group.names:
                raise _other_job(f"{sentence(table.label)} lists other variables than this program has.", job)
            offset = 0
            for var in group.parameters:
                if var.name in found:
                    message = (
                        f"`{var.name}` lies in two dense tables, and psdesc cannot tell which one counts."
                    )
                    raise cannot_run(message, program.source(var.name), fix="Migrate without the programs.")
                found[var.name] = Parameter(var.name, var.shape, table, offset, program)
                offset += var.size
        for table in tables.values():
            raise _other_job(f"This program has nothing for {table.label}.", job)
        for graph in network.graphs:
            for name in filter(graph.is_parameter, graph.readers):
                found.setdefault(
                    name, Parameter(name, graph.program.variables[name].shape, program=graph.program)
                )
        return found


def parameters_of(
    old: Job | None, new: Job, resets: Collection[str] = ()
) -> tuple[JobParameters | None, JobParameters]:
    """Both have a `network`, or neither has. Where `resets` name a whole dense table, tables move whole."""
    jobs = [new] if old is None else [old, new]
    # The program of a PyTorch model names torch's functions, for which there are no kernels.
    follow = all(job.model and not any(each.module for each in job.programs) for job in jobs)
    if old and any(_names_a_dense_table(name, old) for name in resets):
        follow = False
    before = None if old is None else JobParameters(old, follow_dataflow=follow)
    return before, JobParameters(new, follow_dataflow=follow)


def _names_a_dense_table(name: str, job: Job) -> bool:
    """A variable or a layer of that name comes first."""
    variables = (each for program in job.programs for each in program.variables)
    return bool(_DENSE_TABLE.fullmatch(name)) and not any(v.partition(".")[0] == name for v in variables)


def _other_job(message: str, job: Job) -> Exception:
    fix = "Give each job the program that its descriptors were generated from."
    return cannot_run(message, Location(job.programs[0].file), fix=fix)
