"""Whether a TrainerDesc pulls and pushes each table that the program trains, with the right variables."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from itertools import pairwise, zip_longest
from typing import NamedTuple

from psdesc._check.validation import rules
from psdesc._check.validation.misfits import misfit_findings
from psdesc._check.validation.rules import warning_if
from psdesc._core.catalog.accessors import COUNTER_COLUMNS, dropped_counters
from psdesc._core.catalog.ops import GRADIENT_SUFFIX, gradient_of
from psdesc._core.findings import Finding, Severity
from psdesc._core.wording import counted, listed
from psdesc._job.descriptors.document import Node
from psdesc._job.descriptors.tables import PULLED_TABLES, PUSHED_TABLES, SPARSE_TABLES, Family, Table
from psdesc._job.sparse import SparseUse
from psdesc._job.trainer import Trainer


class _IdList(NamedTuple):
    node: Node
    field: str
    """A repeated id, or a repeated block that has a `table_id`."""
    needed: Set[int]
    outcome: str
    """What follows when a needed id is absent."""

    @property
    def ids(self) -> list[int]:
        return [getattr(item, "table_id", item) for item in self.node.child(self.field).message]

    @property
    def name(self) -> str:
        return self.field if self.field.endswith("_id") else f"{self.field}.table_id"

    def path(self, table_id: int) -> str:
        return f"{self.field}[{self.ids.index(table_id)}]" + (
            "" if self.field.endswith("_id") else ".table_id"
        )


def _check_id_lists(lists: Sequence[_IdList], served: Set[int] | None, family: Family) -> Iterator[Finding]:
    """Lists that are wrong in the same way give one finding."""
    alike: dict[tuple[tuple[int, ...], tuple[int, ...]], list[_IdList]] = {}
    for each in lists:
        ids = set(each.ids)
        unserved = () if served is None else tuple(sorted(ids - served))
        if (absent := tuple(sorted(each.needed - ids))) or unserved:
            alike.setdefault((unserved, absent), []).append(each)
    for (unserved, absent), (first, *others) in alike.items():
        names = listed(each.name for each in (first, *others))
        table = str((unserved or absent)[0])
        if unserved:
            # An entry does nothing until one of the id lists names it.
            used = any(each.field.endswith("_id") for each in (first, *others))
            outcome = (
                "Paddle crashes on it" if used else first.outcome if absent else "Nothing uses the entry"
            )
            message = (
                f"Servers have no {family} table {listed(unserved, quote='')}, as in {names}. {outcome}."
            )
            fix = (
                f"Write {listed(absent, quote='')}."
                if absent
                else "Add it to the servers' tables, or remove it here."
            )
            at, severity = first.node.at(first.path(unserved[0])), warning_if(not (used or absent))
            yield rules.TABLE_REFERENCE.finding(message, at, fix=fix, table=table, severity=severity)
        else:
            message = (
                f"The {family} table {listed(absent, quote='')} is missing from {names}. {first.outcome}."
            )
            fix = f"Add {listed(absent, quote='')} there."
            yield rules.TABLE_NOT_EXCHANGED.finding(message, first.node.at(first.field), fix=fix, table=table)


def check_exchange(trainer: Trainer) -> Iterator[Finding]:
    yield from _dense_exchange(trainer)
    if trainer.worker.exchanges_tables:
        yield from _sparse_exchange(trainer)


_NAMES, _GRADIENTS = "dense_value_name", "dense_grad_name"
_STALE = "The trainer's dense weights are never refreshed, although the loss may fall"
_RARE_PULLS = {"threshold": ("batches", 1, 10, 200), "sleep_time_ms": ("ms", 2, 100, 1000)}
"""The unit, the default, and from where a value is a warning and an error."""


def _dense_exchange(trainer: Trainer) -> Iterator[Finding]:
    job, root, config = trainer.job, trainer.root, trainer.config
    pulled, pushed = trainer.entries(PULLED_TABLES), trainer.entries(PUSHED_TABLES)
    served = job.served_ids("dense")
    needed = trainer.needed_dense_ids | set(config.message.push_dense_table_id)
    read = needed | set(config.message.pull_dense_table_id)
    if served is not None:
        needed, read = needed & served, read & served
    lists = [
        _IdList(root, PULLED_TABLES, read, _STALE),
        _IdList(
            config, "pull_dense_table_id", needed, "It is never pulled, and a push of it crashes the trainer"
        ),
        _IdList(config, "push_dense_table_id", needed, "It is never trained" if job.pslib else _STALE),
    ]
    if job.pslib:
        lists.append(_IdList(root, PUSHED_TABLES, needed, "It is never trained"))
    found = list(_check_id_lists(lists, served, "dense"))
    ids_right = not found
    known = {group.id: list(group.names) for group in job.groups if group.kind != "sparse"}
    for table_id in sorted(read & pulled.keys()):
        if job.pslib:
            found += _pslib_variables(trainer, pulled[table_id], pushed.get(table_id), check_size=ids_right)
        else:
            found += _one_ps_variables(trainer, pulled[table_id], known.get(table_id))
    yield from found
    if job.pslib and not found:
        yield from _left_out(trainer, [pushed[table_id] for table_id in needed])
    if read and root.has("pull_dense_param"):
        yield from _puller(trainer)
    yield from _tag_map(trainer)


def _wrong_variables(entry: Node, field: str, index: int | None, message: str, fix: str) -> Finding:
    return rules.DENSE_VARIABLES.finding(
        message, entry.at(field, index), fix=fix, table=str(entry.message.table_id)
    )


def _unusable_names(trainer: Trainer, entry: Node, right: Sequence[str]) -> Finding | None:
    names, where = list(entry.message.dense_value_name), f"`{_NAMES}` of table {entry.message.table_id}"
    if unknown := misfit_findings(trainer, "unknown variable", table_id=entry.message.table_id):
        return unknown[0]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        message = f"{listed(twice)} is twice in {where}, so the vector is cut at the wrong places."
        return _wrong_variables(entry, _NAMES, names.index(twice[0]), message, "List each variable once.")
    if not names:
        fix = f"List {listed(right)}." if right else "List its variables, or leave the table out."
        return _wrong_variables(entry, _NAMES, None, f"There is no {where}. {_STALE}.", fix)
    return None


def _one_ps_variables(trainer: Trainer, entry: Node, right: list[str] | None) -> Iterator[Finding]:
    names, table_id = list(entry.message.dense_value_name), entry.message.table_id
    if names == right:
        return
    if unusable := _unusable_names(trainer, entry, right or ()):
        yield unusable
        return
    # Parameters with a regularizer come first, which only optimizer ops show.
    descents = sum(first > second for first, second in pairwise(names))
    order_unknown = not (trainer.program and trainer.program.optimizer_ops) and descents == 1
    expected = right or sorted(names)
    pairs = enumerate(zip_longest(names, expected))
    if difference := next(((index, pair) for index, pair in pairs if pair[0] != pair[1]), None):
        index, (written, meant) = difference
        message = (
            f"Place {index + 1} in `{_NAMES}` of table {table_id} has "
            f"{f'`{written}`' if written else 'nothing'}, where the table has "
            f"{f'`{meant}`' if meant else 'ended'}. "
        )
        message += (
            "Pulls cut the vector by this list, and scramble the weights"
            if written
            else "The rest is never refreshed"
        )
        finding = _wrong_variables(
            entry, _NAMES, index, f"{message}.", f"List, in this order, {listed(expected)}."
        )
        if order_unknown and set(names) == set(expected):
            message += (
                ", unless the first ones have a regularizer. A program saved after `minimize` would tell."
            )
            finding = replace(finding, severity="warning", message=message)
        yield finding


def _pslib_variables(
    trainer: Trainer, pulled: Node, pushed: Node | None, *, check_size: bool
) -> Iterator[Finding]:
    names, table_id = list(pulled.message.dense_value_name), pulled.message.table_id
    if not names and pushed and not pushed.message.dense_grad_name:
        # A model without dense parameters still gets its table.
        return
    if unusable := _unusable_names(trainer, pulled, sorted(trainer.trained_dense)):
        yield unusable
        return
    gradients = pushed.message.dense_grad_name if pushed else ()
    for index, (name, gradient) in enumerate(zip_longest(names, gradients) if pushed else ()):
        if pushed and (not gradient or gradient == name or gradient_of(gradient) != name):
            message = (
                f"Place {index + 1} of table {table_id} has {f'`{name}`' if name else 'nothing'} in "
                f"`{_NAMES}`, but {f'`{gradient}`' if gradient else 'nothing'} in `{_GRADIENTS}`. They pair "
                "up by position, so weights get the gradients of others."
            )
            fix = f"List `<name>{GRADIENT_SUFFIX}` for each variable, in the same order."
            yield _wrong_variables(pushed, _GRADIENTS, index, message, fix)
            return
    table = trainer.job.by_id.get(table_id)
    if table and trainer.program and check_size:
        size, held = sum(trainer.program.variables[name].size for name in names), table.fea_dim
        if size != held:
            outcome = "The trainer aborts at its first pull" if size > held else "The rest is never used"
            message = f"{{Table}} has `fea_dim` {held:,}, but its variables have {size:,} values. {outcome}."
            fix, severity = f"Set `fea_dim` to {size}.", rules.warning_if(size < held)
            yield table.finding(rules.DENSE_SIZE, table.accessor_node, "fea_dim", message, fix, severity)


def _left_out(trainer: Trainer, pushed: list[Node]) -> Iterator[Finding]:
    if left := sorted(
        trainer.trained_dense.difference(*(entry.message.dense_value_name for entry in pushed))
    ):
        message = (
            f"The program trains {listed(left)}, but no `{_NAMES}` of a pushed table has them. "
            "They never move."
        )
        fix = "Add them to a dense table, or generate the files again."
        yield rules.TABLE_NOT_EXCHANGED.finding(message, trainer.root.at(PUSHED_TABLES), fix=fix)


def _puller(trainer: Trainer) -> Iterator[Finding]:
    puller, threads = trainer.root.child("pull_dense_param"), trainer.root.message.thread_num
    counted_threads = puller.message.device_num
    yield from misfit_findings(trainer, "no pull threads")
    if counted_threads > 0 and 0 < threads != counted_threads:
        severity: Severity | None = None
        if counted_threads > threads:
            outcome = f"Pulls wait for batches of threads that do not exist. {_STALE}"
        else:
            outcome = (
                f"A dataset with more than {counted(counted_threads, 'thread')} makes it write past an array"
            )
            severity = "warning"
        message = f"`device_num` is {counted_threads}, but `thread_num` is {threads}. {outcome}."
        fix = f"Set `device_num` to {threads}."
        yield rules.THREAD_COUNT.finding(message, puller.at("device_num"), fix=fix, severity=severity)
    for name, (unit, default, unusual, ruinous) in _RARE_PULLS.items():
        if not 0 <= (value := getattr(puller.message, name)) < unusual:
            # Paddle reads both as unsigned.
            wait = f"{value:,} {unit}" if value > 0 else "for ever"
            message = (
                f"`{name}` is {value}, so the trainer waits {wait} between pulls, and trains on "
                "stale weights."
            )
            fix, severity = f"The default is {default}.", rules.warning_if(0 < value < ruinous)
            yield rules.TRAINER_SETTING.finding(message, puller.at(name), fix=fix, severity=severity)


def _tag_map(trainer: Trainer) -> Iterator[Finding]:
    entries = trainer.config.children("partial_pushdense_condtable_map")
    if not entries or not trainer.job.pslib:
        return
    pushed = set(trainer.config.message.push_dense_table_id)
    for entry in entries:
        if entry.message.value not in pushed:
            message = (
                f"The tag {entry.message.key} has the `value` {entry.message.value}, which is no "
                "pushed dense table."
            )
            fix = f"Use one of {listed(sorted(pushed), quote='')}."
            yield rules.TABLE_REFERENCE.finding(message, entry.at("value"), fix=fix)
    yield from misfit_findings(trainer, "tag")


def _sparse_exchange(trainer: Trainer) -> Iterator[Finding]:
    root, config, served = trainer.root, trainer.config, trainer.job.served_ids("sparse")
    listed_uses = sorted(
        ((use, use.entry) for use in trainer.sparse_uses if use.entry), key=lambda x: x[0].table_id
    )
    unlisted = {use.table_id for use in trainer.sparse_uses if trainer.job.pslib and not use.entry}
    pushed = {use.table_id for use, entry in listed_uses if entry.message.sparse_grad_name} | unlisted
    read = pushed.union(
        trainer.entries(SPARSE_TABLES),
        config.message.pull_sparse_table_id,
        config.message.push_sparse_table_id,
    )
    if served is not None:
        pushed, read = pushed & served, read & served
    unfilled = "Nothing fills its slots, and the trainer crashes"
    lists = [
        _IdList(root, SPARSE_TABLES, read, unfilled),
        _IdList(config, "pull_sparse_table_id", read, unfilled),
        _IdList(config, "push_sparse_table_id", pushed, "It is never trained"),
    ]
    yield from _check_id_lists(lists, served, "sparse")
    for use, entry in listed_uses:
        yield from misfit_findings(trainer, "slots", table_id=use.table_id) or _lost_gradients(use, entry)
        if use.table:
            yield from _rows(trainer, entry, use.table, use)
    yield from misfit_findings(trainer, "label", "slot number")


def _lost_gradients(use: SparseUse, entry: Node) -> Iterator[Finding]:
    gradients = use.group.gradients if use.group else ()
    if lost := [name for name in gradients if gradient_of(name) not in use.pushed_slots]:
        message = (
            f"`sparse_grad_name` of table {use.table_id} lacks {listed(lost)}. Those slots are never trained."
        )
        fix = "List the slots with a gradient first, and each gradient."
        yield rules.SLOT_VARIABLES.finding(
            message, entry.at("sparse_grad_name"), fix=fix, table=str(use.table_id)
        )


def _rows(trainer: Trainer, entry: Node, table: Table, use: SparseUse) -> Iterator[Finding]:
    """Only the first mismatch: the flags, the two widths and the accessor all depend on each other."""
    desc, own, accessor = trainer.root.message, entry.message, table.accessor
    if not accessor or table.fea_dim != accessor.pull_width(table.embedx_dim):
        return
    given = table.fea_dim - dropped_counters(use_cvm=desc.use_cvm, no_cvm=desc.no_cvm)
    name, rule, node = f"{table.label} ({table.accessor_class})", rules.CVM_LAYOUT, trainer.root
    if use.group and given != (width := use.group.width):
        rule, node, field = rules.ROW_WIDTH, table.accessor_node, "embedx_dim"
        kept = f"{accessor.pull_width(0)} + {table.embedx_dim}"
        if given != table.fea_dim:
            kept += f" - {COUNTER_COLUMNS} (without `use_cvm`)"
        message = (
            f"With `embedx_dim` {table.embedx_dim}, {name} gives the program {kept} = {given} floats a row, "
            f"but `{use.group.name}` is {width} wide. The ops get rows of the wrong width."
        )
        right = table.embedx_dim + width - given
        fix = f"Set `embedx_dim` to {right} and `fea_dim` to {accessor.pull_width(right)}."
        if right < 0:
            fix = f"Make the embedding at least {width - right} wide."
        elif width == table.fea_dim - dropped_counters(use_cvm=not desc.use_cvm, no_cvm=desc.no_cvm):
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
        field = "no_cvm"
        fix = (
            "Give all sparse tables accessors of one family, with `no_cvm` for "
            "DownpourSparseValueAccessor alone."
        )
        has = "start with" if accessor.counters else "have no"
        message = (
            f"`no_cvm` is {str(desc.no_cvm).lower()}, but rows of {name} {has} show and click. "
            "Pushes are misread."
        )
    elif use.group and use.reads_counters != (desc.use_cvm and bool(accessor.counters)):
        field = "use_cvm"
        if use.reads_counters:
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
