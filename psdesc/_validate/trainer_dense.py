"""How a DistMultiTrainer keeps its dense weights in step with the servers."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, zip_longest

from psdesc._base.findings import Finding, Severity
from psdesc._base.suggest import nearest
from psdesc._base.wording import counted, listed
from psdesc._catalog.ops import GRADIENT_SUFFIX
from psdesc._descriptors.document import Node
from psdesc._validate import rules, trainer_rules
from psdesc._validate.job import Trainer, gradient_of
from psdesc._validate.trainer_ids import IdList, check_id_lists, entries_by_id, served_ids

_PULLED, _PUSHED = "pull_dense_param.dense_table", "downpour_param.dense_table"
_NAMES, _GRADIENTS = "dense_value_name", "dense_grad_name"
_STALE = "The trainer's dense weights are never refreshed, although the loss may fall"
_RARE_PULLS = {"threshold": ("batches", 1, 10, 200), "sleep_time_ms": ("ms", 2, 100, 1000)}
"""The unit, the default, and from where a value is a warning and an error."""


def check_dense_exchange(trainer: Trainer) -> Iterator[Finding]:
    job, root, config = trainer.job, trainer.root, trainer.config
    pulled, pushed = entries_by_id(root, _PULLED), entries_by_id(root, _PUSHED)
    served = served_ids(job, "dense")
    needed = _needed_ids(trainer, pulled) | set(config.message.push_dense_table_id)
    read = needed | set(config.message.pull_dense_table_id)
    if served is not None:
        needed, read = needed & served, read & served
    lists = [
        IdList(root, _PULLED, read, _STALE),
        IdList(
            config, "pull_dense_table_id", needed, "It is never pulled, and a push of it crashes the trainer"
        ),
        IdList(config, "push_dense_table_id", needed, "It is never trained" if job.pslib else _STALE),
    ]
    if job.pslib:
        lists.append(IdList(root, _PUSHED, needed, "It is never trained"))
    found = list(check_id_lists(lists, served, "dense"))
    ids_right = not found
    known = {
        group.id: [var.name for var in group.parameters] for group in job.groups if group.kind != "sparse"
    }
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


def _needed_ids(trainer: Trainer, pulled: Mapping[int, Node]) -> set[int]:
    job = trainer.job
    if job.pslib:
        trained = _trained(trainer)
        return {
            table_id for table_id, e in pulled.items() if not trained.isdisjoint(e.message.dense_value_name)
        }
    if trainer.index is None:
        alone = len(job.descriptors.trainer_descs) == 1 and not job.model
        dense = served_ids(job, "dense")
        # Dense tables that this TrainerDesc does not mention may be another program's.
        return dense if dense and alone and len(dense) == 1 else set(pulled)
    # With several losses Paddle makes the same table several times, and one of them will do.
    groups = [group for group in job.groups if group.program == trainer.index and group.kind != "sparse"]
    groups.sort(key=lambda group: (group.id in pulled, -group.id))
    return set({group.name: group.id for group in groups if group.parameters}.values())


def _trained(trainer: Trainer) -> set[str]:
    return {
        var.name for group in (trainer.layout.dense if trainer.layout else ()) for var in group.parameters
    }


def _wrong_variables(entry: Node, field: str, index: int | None, message: str, fix: str) -> Finding:
    return trainer_rules.DENSE_VARIABLES.finding(
        message, entry.at(field, index), fix=fix, table=str(entry.message.table_id)
    )


def _unusable_names(trainer: Trainer, entry: Node, right: Sequence[str]) -> Finding | None:
    names, where = list(entry.message.dense_value_name), f"`{_NAMES}` of table {entry.message.table_id}"
    if unknown := [name for name in names if trainer.program and name not in trainer.program.variables]:
        unlisted = sorted(set(right) - set(names))
        meant = unlisted[0] if len(unlisted) == 1 else nearest(unknown[0], unlisted[:1000])
        message = (
            f"The program has no {listed(unknown)}, as in {where}. The trainer crashes at its first pull."
        )
        fix = f"Did you mean `{meant}`?" if meant else "Generate the TrainerDesc again from this program."
        return _wrong_variables(entry, _NAMES, names.index(unknown[0]), message, fix)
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
            f"{f'`{written}`' if written else 'nothing'}, "
            f"where the table has {f'`{meant}`' if meant else 'ended'}. "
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
    if unusable := _unusable_names(trainer, pulled, sorted(_trained(trainer))):
        yield unusable
        return
    gradients = pushed.message.dense_grad_name if pushed else ()
    for index, (name, gradient) in enumerate(zip_longest(names, gradients) if pushed else ()):
        if pushed and (not gradient or gradient == name or gradient_of(gradient) != name):
            message = (
                f"Place {index + 1} of table {table_id} has {f'`{name}`' if name else 'nothing'} "
                f"in `{_NAMES}`, "
                f"but {f'`{gradient}`' if gradient else 'nothing'} in `{_GRADIENTS}`. They pair "
                "up by position, "
                "so weights get the gradients of others."
            )
            fix = f"List `<name>{GRADIENT_SUFFIX}` for each variable, in the same order."
            yield _wrong_variables(pushed, _GRADIENTS, index, message, fix)
            return
    placed = trainer.job.by_id.get(table_id)
    if placed and trainer.program and check_size:
        size, held = sum(trainer.program.variables[name].size for name in names), placed.table.fea_dim
        if size != held:
            outcome = "The trainer aborts at its first pull" if size > held else "The rest is never used"
            message = f"{{Table}} has `fea_dim` {held:,}, but its variables have {size:,} values. {outcome}."
            fix, severity = f"Set `fea_dim` to {size}.", rules.warning_if(size < held)
            yield placed.finding(
                rules.DENSE_SIZE, placed.table.accessor_node, "fea_dim", message, fix, severity
            )


def _left_out(trainer: Trainer, pushed: list[Node]) -> Iterator[Finding]:
    if left := sorted(_trained(trainer).difference(*(entry.message.dense_value_name for entry in pushed))):
        message = (
            f"The program trains {listed(left)}, but no `{_NAMES}` of a pushed table has them. "
            "They never move."
        )
        fix = "Add them to a dense table, or generate the files again."
        yield trainer_rules.TABLE_NOT_EXCHANGED.finding(message, trainer.root.at(_PUSHED), fix=fix)


def _puller(trainer: Trainer) -> Iterator[Finding]:
    puller, threads = trainer.root.child("pull_dense_param"), trainer.root.message.thread_num
    counted_threads = puller.message.device_num
    if counted_threads < 1 or 0 < threads != counted_threads:
        severity: Severity | None = None
        if counted_threads < 1:
            outcome = "The trainer crashes"
        elif counted_threads > threads:
            outcome = f"Pulls wait for batches of threads that do not exist. {_STALE}"
        else:
            outcome = (
                f"A dataset with more than {counted(counted_threads, 'thread')} makes it write past an array"
            )
            severity = "warning"
        message = f"`device_num` is {counted_threads}, but `thread_num` is {threads}. {outcome}."
        fix = f"Set `device_num` to {max(threads, 1)}."
        yield trainer_rules.THREAD_COUNT.finding(message, puller.at("device_num"), fix=fix, severity=severity)
    for name, (unit, default, unusual, ruinous) in _RARE_PULLS.items():
        if not 0 <= (value := getattr(puller.message, name)) < unusual:
            # Paddle reads both as unsigned.
            wait = f"{value:,} {unit}" if value > 0 else "for ever"
            message = (
                f"`{name}` is {value}, so the trainer waits {wait} between pulls, and trains on "
                "stale weights."
            )
            fix, severity = f"The default is {default}.", rules.warning_if(0 < value < ruinous)
            yield trainer_rules.TRAINER_SETTING.finding(message, puller.at(name), fix=fix, severity=severity)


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
            yield trainer_rules.TABLE_REFERENCE.finding(message, entry.at("value"), fix=fix)
    if trainer.lacks("cond_tag"):
        message = (
            "With `partial_pushdense_condtable_map`, the worker reads the variable `cond_tag`, and "
            "crashes without it."
        )
        fix = "Name the int64 feed that chooses the branch `cond_tag`."
        yield trainer_rules.SLOT_VARIABLES.finding(message, entries[0].at(), fix=fix)
