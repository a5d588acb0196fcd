"""What a TrainerDesc asks for and the rest of the job cannot give, so that the trainer stops.

`validate` makes findings of these, and the torch engine's trainer fails on the first.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple

from psdesc._core.catalog.ops import ONE_PS_LOOKUPS, gradient_name, gradient_of
from psdesc._core.catalog.pslib_defaults import LABEL
from psdesc._core.catalog.workers import (
    DEVICE_WORKERS,
    DOWNPOUR,
    TAG_VARIABLE,
    TRAINER_CLASSES,
    WORKERS_BY_OPTION,
    DeviceWorker,
    TrainerClass,
    usual_classes,
)
from psdesc._core.findings import Location
from psdesc._core.wording import listed, nearest, suggest, unknown_class
from psdesc._job.descriptors.document import Node
from psdesc._job.descriptors.tables import PULLED_TABLES, SPARSE_TABLES
from psdesc._job.sparse import SparseUse, slot_number
from psdesc._job.trainer_setup import TrainerSetup
from psdesc._model.tables import TableGroup

MisfitKind = Literal[
    "unknown class", "accelerator class", "half a pipeline", "no puller", "no threads", "print period",
    "no config", "unknown loss", "skipped pull", "no pull threads", "push without pull", "unknown variable",
    "unknown upload", "tag", "rows not pulled", "table not pulled", "row width", "slots", "label",
    "slot number",
]  # fmt: skip
_GENERATE_AGAIN = "Generate the descriptors again from this program."


class Misfit(NamedTuple):
    kind: MisfitKind
    cause: str
    """A clause that says what does not fit."""
    at: Location
    fix: str | None
    table_id: int | None = None


def misfits_of(trainer: TrainerSetup, sparse_uses: Sequence[SparseUse]) -> Iterator[Misfit]:
    """In the order in which a trainer meets them."""
    root, desc = trainer.root, trainer.desc
    fix: str | None
    yield from list(_unknown_classes(trainer)) or _unfit_pair(trainer)
    if desc.thread_num < 1:
        fix = (
            f"Set it to the dataset's number of threads, such as {max(desc.pull_dense_param.device_num, 1)}."
        )
        yield Misfit("no threads", f"`thread_num` is {desc.thread_num}", root.at("thread_num"), fix)
    if desc.fetch_config.fetch_var_names and not desc.fetch_config.print_period:
        at = root.at("fetch_config.print_period")
        yield Misfit("print period", "`print_period` is 0", at, "The default is 100.")
    if trainer.trainer_class.pulls_dense and not desc.downpour_param.program_config:
        fix = "Add one, with the ids of the tables to pull and to push."
        yield Misfit("no config", "`downpour_param` has no `program_config`", trainer.config.at(), fix)
    if trainer.worker.needs_loss_names and (unknown := list(filter(trainer.lacks, desc.loss_names))):
        at = root.at("loss_names", list(desc.loss_names).index(unknown[0]))
        fix = suggest(unknown[0], trainer.program.losses if trainer.program else ())
        yield Misfit("unknown loss", f"the program has no {listed(unknown)}, as in `loss_names`", at, fix)
    yield from _dense(trainer)
    for use in sparse_uses:
        yield from _sparse(trainer, use)
    if trainer.worker.exchanges_tables:
        pushing = [use.entry for use in sparse_uses if use.entry and use.entry.message.sparse_grad_name]
        yield from _labels(trainer, pushing)
        yield from _slot_numbers(trainer, pushing)


def _unknown_classes(trainer: TrainerSetup) -> Iterator[Misfit]:
    usual = [entry.name for entry in usual_classes(trainer.job.descriptors.dialect, trainer.job.mode)]
    registries: dict[str, Mapping[str, TrainerClass | DeviceWorker]]
    registries = {"class_name": TRAINER_CLASSES, "device_worker_name": DEVICE_WORKERS}
    for (field, registry), right in zip(registries.items(), usual, strict=True):
        name = getattr(trainer.desc, field)
        if name not in registry:
            valid = [known for known, entry in registry.items() if entry.on_cpu_wheel]
            meant = [WORKERS_BY_OPTION[name].name] if name in WORKERS_BY_OPTION else valid
            cause, fix = unknown_class(f"`{field}`", name, meant)
            yield Misfit("unknown class", cause, trainer.root.at(field), fix)
        elif not registry[name].on_cpu_wheel:
            cause = f"the `{field}` {name} is only in Paddle's builds for accelerators"
            yield Misfit("accelerator class", cause, trainer.root.at(field), f"On CPUs, use {right}.")


def class_pair(trainer: TrainerSetup) -> tuple[str, Location | None, str]:
    """A clause that names both classes, the first that is not the usual one for the job, and the fix."""
    own, usual = trainer.trainer_class, usual_classes(trainer.job.descriptors.dialect, trainer.job.mode)
    unusual = (
        "class_name" if own != usual[0] else "device_worker_name" if trainer.worker != usual[1] else None
    )
    clause = f"the `class_name` is {own.name} and the `device_worker_name` {trainer.worker.name}"
    return clause, trainer.root.at(unusual) if unusual else None, f"Use {usual[0].name} with {usual[1].name}."


def _unfit_pair(trainer: TrainerSetup) -> Iterator[Misfit]:
    halves = (trainer.trainer_class.heter_pipeline, trainer.worker.heter_pipeline)
    has_stages = trainer.root.has("heter_section_param") and trainer.job.descriptors.heter_trainers != 0
    kind: MisfitKind
    if any(halves) and not (all(halves) and has_stages):
        kind = "half a pipeline"
    elif trainer.worker.is_downpour and not trainer.trainer_class.pulls_dense:
        kind = "no puller"
    else:
        return
    cause, at, fix = class_pair(trainer)
    yield Misfit(kind, cause, at or trainer.root.at("class_name"), fix)


def _dense(trainer: TrainerSetup) -> Iterator[Misfit]:
    config, puller = trainer.config, trainer.root.child("pull_dense_param")
    pulled, pushed = list(config.message.pull_dense_table_id), list(config.message.push_dense_table_id)
    used = {*pulled, *pushed, *trainer.needed_dense_ids} if trainer.trainer_class.pulls_dense else ()
    for table_id, entry in sorted(trainer.entries(PULLED_TABLES).items()):
        if table_id in used:
            yield from _unknown_names(trainer, "unknown variable", entry, "dense_value_name")
    if trainer.has_puller:
        if pulled and puller.message.device_num < 1:
            cause = (
                f"`device_num` is {puller.message.device_num}, but `thread_num` is {trainer.desc.thread_num}"
            )
            fix = f"Set `device_num` to {max(trainer.desc.thread_num, 1)}."
            yield Misfit("no pull threads", cause, puller.at("device_num"), fix)
        for position, table_id in enumerate(pushed if trainer.reports_pushes else ()):
            if table_id not in pulled:
                cause = f"dense table {table_id} is pushed, and only pulled tables have a count of pushes"
                fix = "Give `pull_dense_table_id` and `push_dense_table_id` the ids of the dense tables."
                yield Misfit("push without pull", cause, config.at("push_dense_table_id", position), fix)
    for entry, field in trainer.upload_lists.values() if trainer.job.pslib else ():
        yield from _unknown_names(trainer, "unknown upload", entry, field)
    for entry in trainer.pushed_entries:
        yield from _unknown_names(trainer, "unknown upload", entry, "dense_grad_name")
    if trainer.tags and (state := _not_int64(trainer, TAG_VARIABLE)):
        cause = f"`partial_pushdense_condtable_map` makes the worker read `{TAG_VARIABLE}`, which {state}"
        fix = f"Name the int64 feed that chooses the branch `{TAG_VARIABLE}`."
        yield Misfit("tag", cause, config.at("partial_pushdense_condtable_map", 0), fix)


def _unknown_names(trainer: TrainerSetup, kind: MisfitKind, entry: Node, field: str) -> Iterator[Misfit]:
    """Only a variable that outlives a batch, and is no sparse table, can be in a dense one."""
    if trainer.program is None:
        return
    table_id, variables = entry.message.table_id, trainer.program.variables
    names = [gradient_of(name) if "grad" in field else name for name in getattr(entry.message, field)]
    dense = {name for name in names if name in variables and variables[name].persistable}
    dense -= {group.name for group in trainer.sparse_groups}
    if unknown := [name for name in names if name not in dense]:
        unlisted = sorted(trainer.trained_dense - set(names))
        meant = unlisted[0] if len(unlisted) == 1 else nearest(unknown[0], unlisted[:1000])
        cause = f"the program has no dense variable {listed(unknown)}, as in `{field}` of table {table_id}"
        fix = f"Did you mean `{meant}`?" if meant else _GENERATE_AGAIN
        yield Misfit(kind, cause, entry.at(field, names.index(unknown[0])), fix, table_id)


def _not_int64(trainer: TrainerSetup, name: str) -> str | None:
    variable = trainer.program.variables.get(name) if trainer.program else None
    if variable:
        return None if variable.dtype == "int64" else f"is {variable.dtype}"
    return "is not in the program" if trainer.program or not name else None


def _sparse(trainer: TrainerSetup, use: SparseUse) -> Iterator[Misfit]:
    root, table_id, entry = trainer.root, use.table_id, use.entry
    if use.pull_op and (cause := trainer.skipping(use.pull_op)):
        at = trainer.block.at("skip_ops", 0)
        yield Misfit(
            "skipped pull", f"{cause}, whose output the loss needs", at, "Remove the entry.", table_id
        )
    if entry and trainer.worker.exchanges_tables and (misfit := _slots(trainer, entry, use.group)):
        yield misfit
    if use.pull_op or not use.group:
        return
    if not trainer.worker.exchanges_tables:
        if trainer.worker.on_cpu_wheel and use.group.slots[0].op.type in ONE_PS_LOOKUPS:
            cause = (
                f"`{trainer.worker.name}` does not pull the rows of `{use.group.name}`, and no operator does"
            )
            yield Misfit("rows not pulled", cause, root.at("device_worker_name"), f"Use {DOWNPOUR.name}.")
    elif entry is None:
        cause = (
            f"no `sparse_table` lists `{use.group.slots[0].output}`, so nothing looks up `{use.group.name}`"
        )
        yield Misfit("table not pulled", cause, root.at(SPARSE_TABLES), _GENERATE_AGAIN)
    elif table_id not in trainer.config.message.pull_sparse_table_id:
        cause = f"nothing pulls sparse table {table_id}, whose rows the loss needs"
        yield Misfit(
            "table not pulled", cause, trainer.config.at("pull_sparse_table_id"), f"List {table_id} here."
        )
    elif misfit := _row_width(use, entry, use.group.width):
        yield misfit


def _row_width(use: SparseUse, entry: Node, width: int) -> Misfit | None:
    table, fea_dim, emb_dim = use.table, entry.message.fea_dim, entry.message.emb_dim
    if table and table.accessor and (pulled := table.accessor.pull_width(table.embedx_dim)) != fea_dim:
        cause = f"the worker reads {fea_dim} floats a key from {table.label}, whose rows have {pulled}"
        return Misfit(
            "row width", cause, entry.at("fea_dim"), "Make `fea_dim` and `embedx_dim` agree.", table.id
        )
    if emb_dim == fea_dim - use.dropped == width:
        return None
    cause = (
        f"the program reads {width} floats a key from table {use.table_id}, `emb_dim` is {emb_dim}, and "
        f"`use_cvm` and `no_cvm` leave {fea_dim - use.dropped} of the pulled {fea_dim}"
    )
    return Misfit(
        "row width", cause, entry.at("emb_dim"), "Set `use_cvm` and `embedx_dim` to fit.", use.table_id
    )


def _slots(trainer: TrainerSetup, entry: Node, group: TableGroup | None) -> Misfit | None:
    """Keys, outputs and gradients pair up by position."""

    table = entry.message

    def misfit(field: str, index: int | None, cause: str, fix: str) -> Misfit:
        return Misfit("slots", cause, entry.at(field, index), fix, table.table_id)

    keys, outputs, gradients = table.sparse_key_name, table.sparse_value_name, table.sparse_grad_name
    if len(keys) != len(outputs) or len(gradients) > len(keys):
        cause = (
            f"table {table.table_id} has {len(keys)} `sparse_key_name`, {len(outputs)} `sparse_value_name` "
            f"and {len(gradients)} `sparse_grad_name`"
        )
        return misfit(
            "sparse_key_name", None, cause, "List one output for each slot, and at most one gradient."
        )
    ids_of = {slot.output: slot.ids for slot in group.slots} if group else {}
    for index, (key, output, gradient) in enumerate(zip_longest(keys, outputs, gradients)):
        has = f"place {index + 1} of table {table.table_id} has the"
        if trainer.program and output not in ids_of:
            cause = f"{has} `sparse_value_name` `{output}`, which no lookup of this table gives"
            fix = f"Its lookups give {listed(ids_of)}." if ids_of else _GENERATE_AGAIN
            return misfit("sparse_value_name", index, cause, fix)
        if trainer.program and key != ids_of[output]:
            cause = f"{has} `sparse_key_name` `{key}`, so `{output}` gets the wrong rows or none"
            return misfit("sparse_key_name", index, cause, f"Write `{ids_of[output]}`.")
        if gradient is not None and (gradient == output or gradient_of(gradient) != output):
            cause = f"{has} `sparse_grad_name` `{gradient}`, so the rows of `{key}` get another gradient"
            return misfit("sparse_grad_name", index, cause, f"Write `{gradient_name(output)}`.")
    listed_outputs = set(outputs)
    if unfilled := [output for output in ids_of if output not in listed_outputs]:
        cause = (
            f"`sparse_value_name` of table {table.table_id} lacks {listed(unfilled)}, so nothing fills them"
        )
        return misfit("sparse_value_name", None, cause, "List every lookup of the table.")
    return None


def _labels(trainer: TrainerSetup, entries: list[Node]) -> Iterator[Misfit]:
    label = "label argument" if trainer.program and trainer.program.module else "label"
    for name, entry in {entry.message.label_var_name: entry for entry in reversed(entries)}.items():
        if not trainer.desc.no_cvm and (state := _not_int64(trainer, name)):
            fix = f"Name the int64 {label} `{LABEL}`: Paddle always writes that name."
            yield Misfit("label", f"the `label_var_name` `{name}` {state}", entry.at("label_var_name"), fix)


def _slot_numbers(trainer: TrainerSetup, entries: list[Node]) -> Iterator[Misfit]:
    slots = ((entry, key) for entry in entries for key in entry.message.sparse_key_name)
    wrong = [(entry, key) for entry, key in slots if slot_number(key) is None and not trainer.lacks(key)]
    if wrong and trainer.desc.dump_slot:
        names = listed(dict.fromkeys(key for _, key in wrong))
        cause = (
            f"with `dump_slot` the worker pushes each `sparse_key_name` as a number, and cannot read {names}"
        )
        how = (
            "Pass the ids in a dict, with keys"
            if trainer.program and trainer.program.module
            else "Name the slots"
        )
        yield Misfit("slot number", cause, wrong[0][0].at("sparse_key_name"), f'{how} like "101".')
