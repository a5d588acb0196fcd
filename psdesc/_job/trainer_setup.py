"""What a TrainerDesc sets up for one program: its classes, its lists of tables and the ops that it skips."""

from functools import cached_property

from psdesc._core.catalog.ops import PULL_SPARSE_OPS, PUSH_DENSE, SEND, gradient_of
from psdesc._core.catalog.optimizers import Optimizer
from psdesc._core.catalog.pslib_defaults import LABEL
from psdesc._core.catalog.workers import (
    DEVICE_WORKERS,
    TRAINER_CLASSES,
    DeviceWorker,
    TrainerClass,
    skipped_by,
    usual_classes,
)
from psdesc._core.findings import NOWHERE
from psdesc._core.schema.messages import Message, new_message
from psdesc._job.descriptors.document import Document, Node
from psdesc._job.descriptors.tables import PROGRAM_CONFIG, PULLED_TABLES, PUSHED_TABLES, Table
from psdesc._job.layout import JobLayout
from psdesc._model.model import Program
from psdesc._model.tables import TableGroup, remote_lookups

ASSUMED_OPTIMIZER = Optimizer(kind="sgd", learning_rate=0.01)
"""Where trainers optimize, and nothing says how."""


class TrainerSetup:
    """One program with its TrainerDesc. Either may be unknown."""

    def __init__(self, job: JobLayout, document: Document | None, index: int | None) -> None:
        self.job, self.document, self.index = job, document, index
        self.program = job.programs[index] if job.model and index is not None else None
        self.groups = [group for group in job.groups if group.program == index]
        self.root = document.root if document else self._implied()
        self.desc = self.root.message
        name, worker = self.desc.class_name, self.desc.device_worker_name
        self.trainer_class = TRAINER_CLASSES.get(name) or TrainerClass(name)
        self.worker = DEVICE_WORKERS.get(worker) or DeviceWorker(worker)
        self.block = self.root.child("downpour_param" if self.worker.is_downpour else "hogwild_param")
        """The one whose `skip_ops` the worker reads."""
        empty = Node(self.root.document, PROGRAM_CONFIG, new_message("trainer", "ProgramConfig"))
        self.config = next(iter(self.root.children(PROGRAM_CONFIG)), empty)
        """Workers read the first one only."""

    def _implied(self) -> Node:
        """The TrainerDesc that goes with the program and, in PSLib, with the fleet's `trainer_param`."""
        job, desc = self.job, new_message("trainer")
        desc.class_name, desc.device_worker_name = (
            c.name for c in usual_classes(job.descriptors.dialect, job.mode)
        )
        desc.thread_num = desc.pull_dense_param.device_num = 1
        config = desc.downpour_param.program_config.add()
        fleet = job.descriptors.fleet
        index = self.index or 0
        dense = [(g.id, g.names, ()) for g in self.groups if g.kind != "sparse" and not fleet]
        for listed in fleet.message.trainer_param[index : index + 1] if fleet else ():
            dense = [
                (t.table_id, t.dense_variable_name, t.dense_gradient_variable_name)
                for t in listed.dense_table
            ]
            for entry in (entry for entry in listed.sparse_table if entry.table_id >= 0):
                _imply_sparse_entry(desc, entry, job.by_id.get(entry.table_id), self.program)
                config.pull_sparse_table_id.append(entry.table_id)
                config.push_sparse_table_id.append(entry.table_id)
        for table_id, names, gradients in (entry for entry in dense if entry[0] >= 0):
            desc.pull_dense_param.dense_table.add(table_id=table_id, dense_value_name=names)
            desc.downpour_param.dense_table.add(
                table_id=table_id, dense_value_name=names, dense_grad_name=gradients
            )
            config.pull_dense_table_id.append(table_id)
            config.push_dense_table_id.append(table_id)
        at = fleet.locate(f"trainer_param[{index}]") if fleet else NOWHERE
        return Document(role="trainer", file=at.file or "", message=desc, container=at).root

    def lacks(self, name: str) -> bool:
        """Whether the program is known to have no such variable, even after its backward pass is added."""
        return self.program is not None and gradient_of(name) not in self.program.variables

    def entries(self, field: str) -> dict[int, Node]:
        """Of a list of tables, by id. Paddle takes the first entry that has one."""
        return {entry.message.table_id: entry for entry in reversed(self.root.children(field))}

    # Ops

    def skipping(self, *op_types: str) -> str | None:
        """A clause that names the entry of `skip_ops` that removes one of these, if there is one."""
        for op_type in op_types:
            if (entry := skipped_by(op_type, self.block.message.skip_ops)) is not None:
                return f"the `skip_ops` entry `{entry}` removes the `{op_type}` operator"
        return None

    @property
    def optimizer_ops(self) -> list[str]:
        """The types of those that the program has, or that the manifest names."""
        own = [op.type for op in self.program.optimizer_ops.values()] if self.program else []
        return [*own, *([self.job.optimizer.kind] if self.job.optimizer else [])]

    @cached_property
    def pulls_by_op(self) -> bool:
        """The program's `pull_sparse` ops do what a Downpour worker would."""
        return bool(self.program and any(x.op.type in PULL_SPARSE_OPS for x in self.program.lookups))

    @cached_property
    def idle(self) -> str | None:
        """Why the worker runs no op at all."""
        if self.worker.needs_loss_names and not self.desc.loss_names:
            return f"`{self.worker.name}` runs only the operators that lead to `loss_names`, which is empty"
        return None

    # Sparse tables

    @cached_property
    def sparse_groups(self) -> list[TableGroup]:
        """The sparse tables that the program looks up."""
        if self.job.pslib or self.program is None:
            return [group for group in self.groups if group.kind == "sparse"]
        remote = {lookup.table for lookup in remote_lookups(self.program)}
        return [group for group in self.job.groups if group.kind == "sparse" and group.name in remote]

    # Dense tables

    @cached_property
    def trained_dense(self) -> set[str]:
        """The variables that the program's dense tables have to hold."""
        return {name for group in self.groups if group.kind != "sparse" for name in group.names}

    @cached_property
    def needed_dense_ids(self) -> set[int]:
        """The tables that have to be pulled and pushed."""
        job, pulled = self.job, self.entries(PULLED_TABLES)
        if job.pslib:
            # Ids are the TrainerDesc's to choose, so its entries are told by their variables.
            return {
                i for i, e in pulled.items() if not self.trained_dense.isdisjoint(e.message.dense_value_name)
            }
        if self.program is None:
            dense, alone = job.served_ids("dense"), len(job.descriptors.trainer_descs) == 1 and not job.model
            # Dense tables that this TrainerDesc does not mention may be another program's.
            return dense if dense and alone and len(dense) == 1 else set(pulled)
        # With several losses Paddle makes the same table several times, and one of them will do.
        groups = [group for group in self.groups if group.kind != "sparse" and group.parameters]
        groups.sort(key=lambda group: (group.id in pulled, -group.id))
        return set({group.name: group.id for group in groups}.values())

    @cached_property
    def upload_lists(self) -> dict[int, tuple[Node, str]]:
        """PSLib: for each dense table in use, the entry and the field that `init_worker` fills it by."""
        fleet, config = self.job.descriptors.fleet, self.config.message
        lists = {e.message.table_id: (e, "dense_value_name") for e in self.root.children(PUSHED_TABLES)}
        for listed in fleet.root.children("trainer_param") if fleet else ():
            lists |= {e.message.table_id: (e, "dense_variable_name") for e in listed.children("dense_table")}
        used = {*config.pull_dense_table_id, *config.push_dense_table_id}
        return {table_id: lists[table_id] for table_id in sorted(lists.keys() & used)}

    @cached_property
    def withheld(self) -> str | None:
        """Why no dense gradient is pushed or, where trainers optimize, applied."""
        job = self.job
        if self.idle:
            return self.idle
        if not job.pslib:
            optimizers = self.optimizer_ops or [ASSUMED_OPTIMIZER.kind]
            return self.skipping(*{"geo": [SEND, *optimizers], "gpubox": optimizers}.get(job.mode, [SEND]))
        if self.pulls_by_op:
            return self.skipping(PUSH_DENSE)
        if not self.worker.exchanges_tables:
            return f"`{self.worker.name}` leaves that to operators that are not there"
        return None if self.desc.downpour_param.push_dense else "`push_dense` is false"

    @cached_property
    def pushed_entries(self) -> list[Node]:
        """Those of the dense tables that a PSLib worker pushes itself."""
        if not self.job.pslib or self.withheld or self.pulls_by_op:
            return []
        pushed = self.config.message.push_dense_table_id
        entries = self.root.children(PUSHED_TABLES)
        return [
            entry for entry in entries if entry.message.table_id in pushed and entry.message.dense_grad_name
        ]

    @property
    def has_puller(self) -> bool:
        """Whether a thread pulls the dense weights. In the other modes, ops bring them."""
        return self.job.mode == "async" and self.trainer_class.pulls_dense

    @property
    def reports_pushes(self) -> bool:
        """Whether that thread hears of each batch."""
        if self.job.pslib:
            return not self.withheld
        return self.worker.is_downpour and bool(self.desc.downpour_param.push_dense)

    @cached_property
    def tags(self) -> dict[int, int]:
        """PSLib: the dense table that each `cond_tag` selects."""
        entries = self.config.message.partial_pushdense_condtable_map if self.job.pslib else ()
        return {entry.key: entry.value for entry in entries}


def _imply_sparse_entry(desc: Message, listed: Message, table: Table | None, program: Program | None) -> None:
    """Add a sparse table of the fleet's `trainer_param` to `desc`, with the flags that fit its rows."""
    entry = desc.downpour_param.sparse_table.add(
        table_id=listed.table_id,
        sparse_key_name=listed.slot_key,
        sparse_value_name=listed.slot_value,
        sparse_grad_name=listed.slot_gradient,
        label_var_name=LABEL,
    )
    if table and table.accessor and table.fea_dim < 2**31:
        outputs = (program.variables.get(name) for name in listed.slot_value) if program else ()
        shapes = (var.shape for var in outputs if var and var.shape)
        entry.fea_dim = table.fea_dim
        entry.emb_dim = next(shapes, [table.fea_dim - table.accessor.counters])[-1]
        desc.no_cvm, desc.dump_slot = not table.accessor.counters, table.accessor.pushes_slot
        desc.use_cvm = entry.emb_dim == table.fea_dim and not desc.no_cvm
