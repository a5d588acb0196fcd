"""What the trainers of one program pull and push."""

from functools import cached_property
from typing import Literal, NamedTuple

from psdesc._core.catalog.ops import PSLIB_PUSHES, PUSH_DENSE, RECV, SEND, gradient_of
from psdesc._core.catalog.tables import TRAINER_SIDE_MODES
from psdesc._job.descriptors.tables import PULLED_TABLES
from psdesc._job.misfits import Misfit, misfits_of
from psdesc._job.sparse import SparseUse, one_ps_uses, pslib_uses, served_ops
from psdesc._job.trainer_setup import TrainerSetup

__all__ = ["DenseUse", "Purpose", "Trainer"]

_NEVER_MS = 10_000
"""A pulling thread that sleeps so long counts as never pulling."""

Purpose = Literal["pull", "push sparse", "push dense", "optimize", "exchange"]


class DenseUse(NamedTuple):
    table_id: int | None
    """None for the variables that only trainers hold (gpubox)."""
    names: tuple[str, ...]
    """The variables, in the order in which they form the table's vector."""


class Trainer(TrainerSetup):
    """A trainer's setup, with the exchanges and the misfits that follow from it."""

    @cached_property
    def misfits(self) -> list[Misfit]:
        """All that keeps the trainer from getting through its first batch."""
        return list(misfits_of(self, self.sparse_uses))

    @cached_property
    def added_ops(self) -> dict[str, Purpose]:
        """The ops that Paddle adds to the model's own, to train it on this cluster."""
        job, added = self.job, dict[str, Purpose]()
        if job.pslib:
            if self.pulls_by_op:
                added |= {op: "push dense" if op == PUSH_DENSE else "push sparse" for op in PSLIB_PUSHES}
            return added
        if job.mode in TRAINER_SIDE_MODES:
            added |= dict.fromkeys(self.optimizer_ops, "optimize")
        families = {table.family for table in job.tables} | {entry.family for entry in job.program_tables}
        if job.mode == "geo":
            added[SEND] = "exchange"
        elif job.mode != "gpubox" and (not families or "dense" in families):
            added[SEND] = "push dense"
        if any(not use.local for use in self.sparse_uses) or not (families or job.mode == "geo"):
            pull, push = served_ops(job.mode)
            added |= {pull: "pull", push: "push sparse"}
        return added

    # Sparse tables

    @cached_property
    def sparse_uses(self) -> list[SparseUse]:
        """Those of the program, and any others that the TrainerDesc lists."""
        return pslib_uses(self) if self.job.pslib else one_ps_uses(self)

    @cached_property
    def sparse(self) -> dict[str, SparseUse]:
        """Those of the program, by parameter."""
        claims = {use.group.name: use for use in reversed(self.sparse_uses) if use.group}
        names = (group.name for group in self.job.groups if group.kind == "sparse")
        return {name: claims[name] for name in names if name in claims}

    # Dense tables

    @cached_property
    def dense(self) -> list[DenseUse]:
        """Where the first trainer puts the dense variables at the start."""
        if self.job.pslib:
            lists = self.upload_lists.items()
            uses = [DenseUse(i, tuple(getattr(entry.message, field))) for i, (entry, field) in lists]
        elif self.job.mode == "gpubox" and self.program:
            uses = [DenseUse(None, tuple(name for name in self.program.trained if name not in self.sparse))]
        else:
            uses = [DenseUse(group.id, group.names) for group in self.groups if group.kind != "sparse"]
        return [use for use in uses if use.names]

    @cached_property
    def pushes(self) -> list[DenseUse]:
        """The variables whose gradients go to each table."""
        if self.job.pslib and not self.pulls_by_op:
            messages = (entry.message for entry in self.pushed_entries)
            return [DenseUse(m.table_id, tuple(map(gradient_of, m.dense_grad_name))) for m in messages]
        return [] if self.withheld else self.dense

    @cached_property
    def first_pulls(self) -> list[DenseUse]:
        """At the start of a pass."""
        entries = self.entries(PULLED_TABLES) if self.has_puller else {}
        pulled = (i for i in self.config.message.pull_dense_table_id if i in entries)
        return [DenseUse(i, tuple(entries[i].message.dense_value_name)) for i in pulled]

    @cached_property
    def pulls(self) -> list[DenseUse]:
        """After every `pull_period` batches, once each of `device_num` threads has pushed."""
        if self.job.mode != "async":
            return [] if self.job.mode == "sync" and self.skipping(RECV) else self.dense
        puller = self.desc.pull_dense_param
        if puller.threshold < 1:
            return self.first_pulls
        wakes = puller.device_num <= self.desc.thread_num and puller.sleep_time_ms < _NEVER_MS
        pushed = self.config.message.push_dense_table_id if wakes and self.reports_pushes else ()
        return [use for use in self.first_pulls if use.table_id in pushed]

    @property
    def pull_period(self) -> int:
        return max(1, int(self.desc.pull_dense_param.threshold)) if self.has_puller else 1
