"""How a Downpour worker pulls rows into a PSLib program, and pushes their gradients."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import TYPE_CHECKING

from psdesc._base.findings import Finding
from psdesc._base.wording import listed
from psdesc._catalog.accessors import COUNTER_COLUMNS, downpour_emb_dim
from psdesc._catalog.ops import GRADIENT_SUFFIX
from psdesc._descriptors.document import Node
from psdesc._descriptors.tables import Table
from psdesc._validate import rules, trainer_rules
from psdesc._validate.job import SLOT_WORKERS, Trainer, gradient_of
from psdesc._validate.trainer_ids import IdList, check_id_lists, entries_by_id, served_ids

if TYPE_CHECKING:
    from psdesc._program.pslib_layout import SparseUse

_ENTRIES = "downpour_param.sparse_table"


def check_sparse_exchange(trainer: Trainer) -> Iterator[Finding]:
    job, root, config = trainer.job, trainer.root, trainer.config
    if trainer.worker not in SLOT_WORKERS:
        return
    entries, served = entries_by_id(root, _ENTRIES), served_ids(job, "sparse")
    uses = {
        slot.output: use for use in (trainer.layout.sparse if trainer.layout else ()) for slot in use.slots
    }
    # Ids are the TrainerDesc's to choose, so its entries are told by their variables.
    use_of = {
        i: next((uses[n] for n in e.message.sparse_value_name if n in uses), None) for i, e in entries.items()
    }
    claimed = {use.id for use in use_of.values() if use}
    unlisted = {use.id for use in uses.values()} - claimed
    pushed = {i for i, entry in entries.items() if entry.message.sparse_grad_name} | unlisted
    read = (
        pushed | set(entries) | {*config.message.pull_sparse_table_id, *config.message.push_sparse_table_id}
    )
    if served is not None:
        pushed, read = pushed & served, read & served
    lists = [
        IdList(root, _ENTRIES, read, "Nothing fills its slots, and the trainer crashes"),
        IdList(config, "pull_sparse_table_id", read, "Nothing fills its slots, and the trainer crashes"),
        IdList(config, "push_sparse_table_id", pushed, "It is never trained"),
    ]
    yield from check_id_lists(lists, served, "sparse")
    for table_id, entry in sorted(entries.items()):
        yield from _slots(trainer, entry, use_of[table_id])
        if placed := job.by_id.get(table_id):
            yield from _rows(trainer, entry, placed.table, use_of[table_id])
    pushing = [entry for table_id, entry in sorted(entries.items()) if table_id in pushed]
    yield from _label(trainer, pushing)
    yield from _slot_numbers(trainer, pushing)


def _slots(trainer: Trainer, entry: Node, use: "SparseUse | None") -> Iterator[Finding]:
    def wrong(field: str, index: int | None, message: str, fix: str) -> Finding:
        return trainer_rules.SLOT_VARIABLES.finding(
            message, entry.at(field, index), fix=fix, table=str(table.table_id)
        )

    table = entry.message
    keys, outputs, gradients = table.sparse_key_name, table.sparse_value_name, table.sparse_grad_name
    if len(keys) != len(outputs) or len(gradients) > len(keys):
        message = (
            f"Table {table.table_id} has {len(keys)} `sparse_key_name`, {len(outputs)} "
            "`sparse_value_name` and "
            f"{len(gradients)} `sparse_grad_name`. They pair up by position, and the worker crashes."
        )
        yield wrong(
            "sparse_key_name", None, message, "List one output for each slot, and at most one gradient."
        )
        return
    ids_of = {slot.output: slot.ids for slot in use.slots} if use else {}
    for index, (key, output, gradient) in enumerate(zip_longest(keys, outputs, gradients)):
        place = f"Place {index + 1} of table {table.table_id}"
        if trainer.layout and output not in ids_of:
            message = f"{place} has the `sparse_value_name` `{output}`, which no lookup of this table gives."
            fix = f"Its lookups give {listed(ids_of)}." if ids_of else "Generate the files again."
            yield wrong("sparse_value_name", index, f"{message} The worker crashes.", fix)
        elif trainer.layout and key != ids_of[output]:
            message = f"{place} has the `sparse_key_name` `{key}`, so `{output}` gets the wrong rows or none."
            yield wrong("sparse_key_name", index, message, f"Write `{ids_of[output]}`.")
        elif gradient is not None and (gradient == output or gradient_of(gradient) != output):
            message = (
                f"{place} has the `sparse_grad_name` `{gradient}`, so the rows of `{key}` get "
                "another gradient."
            )
            yield wrong("sparse_grad_name", index, message, f"Write `{output}{GRADIENT_SUFFIX}`.")
        else:
            continue
        return
    listed_outputs, listed_gradients = set(outputs), set(map(gradient_of, gradients))
    if unfilled := [output for output in ids_of if output not in listed_outputs]:
        message = (
            f"`sparse_value_name` of table {table.table_id} lacks {listed(unfilled)}. Nothing fills them."
        )
        yield wrong("sparse_value_name", None, message, "List every lookup of the table.")
    elif lost := [
        name for name in (use.gradients if use else ()) if gradient_of(name) not in listed_gradients
    ]:
        message = (
            f"`sparse_grad_name` of table {table.table_id} lacks {listed(lost)}. Those slots are "
            "never trained."
        )
        yield wrong(
            "sparse_grad_name", None, message, "List the slots with a gradient first, and each gradient."
        )


def _rows(trainer: Trainer, entry: Node, table: Table, use: "SparseUse | None") -> Iterator[Finding]:
    """Only the first mismatch: the flags, the two widths and the accessor all depend on each other."""
    desc, own, accessor = trainer.root.message, entry.message, table.accessor
    if not accessor or table.fea_dim != accessor.pull_width(table.embedx_dim):
        return
    given = downpour_emb_dim(table.fea_dim, use_cvm=desc.use_cvm, no_cvm=desc.no_cvm)
    name, rule, node = f"{table.label} ({table.accessor_class})", rules.CVM_LAYOUT, trainer.root
    under_cvm = use and use.parameter.name in trainer.job.under_cvm
    if use and given != (width := use.parameter.shape[-1]):
        rule, node, field = rules.ROW_WIDTH, table.accessor_node, "embedx_dim"
        kept = f"{accessor.pull_width(0)} + {table.embedx_dim}"
        kept += f" - {COUNTER_COLUMNS} (without `use_cvm`)" * (given != table.fea_dim)
        message = (
            f"With `embedx_dim` {table.embedx_dim}, {name} gives the program {kept} = {given} "
            "floats a row, but "
            f"`{use.parameter.name}` is {width} wide. The ops get rows of the wrong width."
        )
        right = table.embedx_dim + width - given
        fix = f"Set `embedx_dim` to {right} and `fea_dim` to {accessor.pull_width(right)}."
        if right < 0:
            fix = f"Make the embedding at least {width - right} wide."
        elif width == downpour_emb_dim(table.fea_dim, use_cvm=not desc.use_cvm, no_cvm=desc.no_cvm):
            fix += f" Or set `use_cvm` to {str(not desc.use_cvm).lower()}."
    elif (own.fea_dim, own.emb_dim) != (table.fea_dim, given):
        rule, node, field = rules.ROW_WIDTH, entry, "fea_dim" if own.fea_dim != table.fea_dim else "emb_dim"
        message = (
            f"The worker has `fea_dim` {own.fea_dim} and `emb_dim` {own.emb_dim} for {name}, whose rows have "
            f"{table.fea_dim} floats, {given} of them for the program. Rows are cut at the wrong places."
        )
        fix = (
            f"Set them to {table.fea_dim} and {given}. Paddle takes them from the server table at the same "
            "position, so keep the tables in the order of their ids, in every program."
        )
    elif desc.no_cvm == bool(accessor.counters) and not desc.use_cvm:
        field, fix = (
            "no_cvm",
            "Give all sparse tables accessors of one family, with `no_cvm` for "
            "DownpourSparseValueAccessor alone.",
        )
        has = "start with" if accessor.counters else "have no"
        message = (
            f"`no_cvm` is {str(desc.no_cvm).lower()}, but rows of {name} {has} show and click. "
            "Pushes are misread."
        )
    elif use and bool(under_cvm) != (desc.use_cvm and bool(accessor.counters)):
        field = "use_cvm"
        if under_cvm:
            message = (
                f"A `cvm` op reads show and click from {name}, but the program gets none. Weights are "
                "taken for them."
            )
            fix = "Set `use_cvm` to true, with an accessor that counts show and click."
        else:
            message = (
                f"With `use_cvm`, the first two gradient columns of {name} are pushed as show and click, "
                "but no `cvm` op puts those there."
            )
            fix = "Pass the rows through `cvm`, or set `use_cvm` to false."
    elif desc.dump_slot != accessor.pushes_slot and own.sparse_grad_name:
        rule, field = rules.ROW_WIDTH, "dump_slot"
        expects = (
            "takes the slot as the first float of a push"
            if accessor.pushes_slot
            else "takes no slot in a push"
        )
        message = (
            f"`dump_slot` is {str(desc.dump_slot).lower()}, but {name} {expects}. Every column lands "
            "one place off."
        )
        fix = (
            f"Set it to {str(accessor.pushes_slot).lower()}. It holds for all tables, so give them "
            "accessors of one family."
        )
    else:
        return
    yield rule.finding(message, node.at(field), fix=fix, table=table.key)


def _label(trainer: Trainer, entries: list[Node]) -> Iterator[Finding]:
    program = trainer.program
    if trainer.root.message.no_cvm:
        return
    for name, entry in {entry.message.label_var_name: entry for entry in reversed(entries)}.items():
        label = program.variables.get(name) if program else None
        if (program and not (label and label.dtype == "int64")) or not name:
            state = f"is {label.dtype}" if label else "is not in the program"
            message = (
                f"The `label_var_name` `{name}` {state}. The worker reads it as int64 at every "
                "push, and crashes."
            )
            fix = (
                f"Name the int64 label{' argument' * trainer.is_torch} `click`: Paddle always "
                "writes that name."
            )
            yield trainer_rules.SLOT_VARIABLES.finding(message, entry.at("label_var_name"), fix=fix)


def _slot_numbers(trainer: Trainer, entries: list[Node]) -> Iterator[Finding]:
    slots = ((entry, key) for entry in entries for key in entry.message.sparse_key_name)
    wrong = [
        (entry, key) for entry, key in slots if not re.match(r"\s*[-+]?\d", key) and not trainer.lacks(key)
    ]
    if wrong and trainer.root.message.dump_slot:
        message = (
            "With `dump_slot`, the worker pushes each `sparse_key_name` as a number, and aborts on "
            f"{listed(dict.fromkeys(key for _, key in wrong))}."
        )
        fix = f'{"Pass the ids in a dict, with keys" if trainer.is_torch else "Name the slots"} like "101".'
        yield trainer_rules.SLOT_VARIABLES.finding(message, wrong[0][0].at("sparse_key_name"), fix=fix)
