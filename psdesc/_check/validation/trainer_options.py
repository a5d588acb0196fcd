"""What a TrainerDesc does beside training: fetching, dumping, copying tables and weighting samples."""

from collections.abc import Iterator

from psdesc._check.validation import rules
from psdesc._core.catalog.opt_info import COPY_TABLE_PAIRS
from psdesc._core.findings import Finding, Severity
from psdesc._core.wording import counted, listed, nearest
from psdesc._job.descriptors.document import Node
from psdesc._job.trainer import Trainer

_VARIABLE_LISTS = {
    "dump_fields": "It is left out of the dump",
    "dump_param": "It is left out of the dump",
    "check_nan_var_names": "It is not checked",
    "fetch_config.fetch_var_names": "It is not printed",
    "downpour_param.stat_var_names": "It is not merged across threads",
    "hogwild_param.stat_var_names": "It is not merged across threads",
}
_SEARCHED_NAMES = 2000
"""Looking for a near miss takes time for each name."""


def check_options(trainer: Trainer) -> Iterator[Finding]:
    yield from _variables(trainer)
    yield from _fetching(trainer.root.child("fetch_config"))
    yield from _dumping(trainer)
    yield from _place_in_cluster(trainer)
    if trainer.worker.is_downpour:
        yield from _copying(trainer, trainer.root.child("copy_table_config"))
    yield from _weighting(trainer, trainer.root.child("adjust_ins_weight_config"))


def _setting(node: Node, field: str, message: str, fix: str, severity: Severity | None = None) -> Finding:
    return rules.TRAINER_SETTING.finding(message, node.at(field), fix=fix, severity=severity)


def _unknown(
    trainer: Trainer, field: str, outcome: str, severity: Severity | None = None
) -> Iterator[Finding]:
    names = list(trainer.root.child(field).message)
    if trainer.program and (unknown := [name for name in names if trainer.lacks(name)]):
        meant = nearest(unknown[0], list(trainer.program.variables)[:_SEARCHED_NAMES], cutoff=0.8)
        yield rules.UNKNOWN_VARIABLE.finding(
            f"The program has no {listed(unknown)}, as in `{field.rpartition('.')[2]}`. {outcome}.",
            trainer.root.at(field, names.index(unknown[0])),
            fix=f"Did you mean `{meant}`?" if meant else "Use the variable's name in the program.",
            severity=severity,
        )


def _variables(trainer: Trainer) -> Iterator[Finding]:
    lists = {field: list(trainer.root.child(field).message) for field in _VARIABLE_LISTS}
    if lists["hogwild_param.stat_var_names"] == lists["downpour_param.stat_var_names"]:
        del lists["hogwild_param.stat_var_names"]
    for field, names in lists.items():
        # The generator reports a name that was cut into letters.
        if not (trainer.job.descriptors.manifest and names[1:] and all(len(name) == 1 for name in names)):
            yield from _unknown(trainer, field, _VARIABLE_LISTS[field])


def _fetching(fetch: Node) -> Iterator[Finding]:
    names, formats = len(fetch.message.fetch_var_names), len(fetch.message.fetch_var_str_format)
    if not fetch.message.print_period and not names:
        message = "`print_period` is 0. Paddle divides by it as soon as a variable is fetched, and crashes."
        yield _setting(fetch, "print_period", message, "The default is 100.", "warning")
    if formats < names:
        message = (
            f"`fetch_var_str_format` is shorter than `fetch_var_names` ({formats} against {names}). The "
            "first print crashes."
        )
        yield _setting(fetch, "fetch_var_str_format", message, "Give each variable its caption.")


def _dumping(trainer: Trainer) -> Iterator[Finding]:
    root, desc = trainer.root, trainer.desc
    if not (desc.dump_fields or desc.dump_param):
        return
    if not desc.dump_fields_path:
        message = "There are `dump_fields` or `dump_param`, but no `dump_fields_path`, so nothing is dumped."
        yield _setting(
            root, "dump_fields" if desc.dump_fields else "dump_param", message, "Give the path.", "warning"
        )
        return
    if desc.enable_random_dump and desc.dump_interval < 1:
        message = (
            f"`dump_interval` is {desc.dump_interval}. Paddle divides by it to sample the dump, and crashes."
        )
        yield _setting(root, "dump_interval", message, "Use 1 or more.")
    if desc.mpi_size == 0 and trainer.trainer_class.pulls_dense:
        message = "`mpi_size` is 0. Paddle divides the dump's files by it, and crashes."
        yield _setting(root, "mpi_size", message, "Write the number of trainers.")
    if desc.dump_file_num < 1:
        message = f"`dump_file_num` is {desc.dump_file_num}, which is no number of files."
        yield _setting(root, "dump_file_num", message, "The default is 16.", "warning")
    if desc.dump_fields_mode not in ("w", "a"):
        message = f"`dump_fields_mode` is `{desc.dump_fields_mode}`, which is neither writing nor appending."
        yield _setting(root, "dump_fields_mode", message, "Use `w` or `a`.", "warning")


def _place_in_cluster(trainer: Trainer) -> Iterator[Finding]:
    job, root = trainer.job, trainer.root
    desc, trainers = root.message, job.descriptors.trainers
    # Where the tables have the same count, their finding covers it.
    covered = not job.pslib and any(p.node.message.common.trainer_num == desc.mpi_size for p in job.tables)
    if trainers and 0 < desc.mpi_size != trainers and not covered:
        message = (
            f"`mpi_size` is {desc.mpi_size}, but the job has {counted(trainers, 'trainer')}. Only "
            "dumps read it."
        )
        yield rules.TRAINER_COUNT.finding(
            message, root.at("mpi_size"), fix=f"Set it to {trainers}.", severity="warning"
        )
    elif 0 < desc.mpi_size <= desc.mpi_rank != job.descriptors.rank:
        # A folder that was generated for a server's rank has that rank here too.
        message = (
            f"`mpi_rank` is {desc.mpi_rank}, but ranks end below `mpi_size` {desc.mpi_size}. Only "
            "dumps read it."
        )
        yield rules.UNREAD_VALUE.finding(message, root.at("mpi_rank"), fix="Write this trainer's rank.")
    if job.tables and not job.pslib and desc.use_ps_gpu != (job.mode == "gpubox"):
        message = f"`use_ps_gpu` is {str(desc.use_ps_gpu).lower()} in a job of mode {job.mode}."
        fix = f"Set it to {str(not desc.use_ps_gpu).lower()}."
        yield rules.MODE_MISMATCH.finding(message, root.at("use_ps_gpu"), fix=fix, severity="warning")


def _copying(trainer: Trainer, copy: Node) -> Iterator[Finding]:
    config = copy.message
    for source, target in COPY_TABLE_PAIRS:
        sources, targets = len(getattr(config, source)), len(getattr(config, target))
        if sources > targets and (config.need_copy or "tables" in source):
            message = (
                f"`{target}` is shorter than `{source}` ({targets} against {sources}). The worker crashes."
            )
            yield _setting(copy, target, message, "Give each source its target.")
    if not config.need_copy:
        return
    if not config.batch_num:
        yield _setting(
            copy, "batch_num", "`batch_num` is 0. Paddle divides by it, and crashes.", "The default is 100."
        )
    for family in ("sparse", "dense"):
        served = trainer.job.served_ids(family)
        for field in (f"src_{family}_tables", f"dest_{family}_tables") if served is not None else ():
            if absent := sorted(set(getattr(config, field)) - (served or set())):
                message = (
                    f"There is no {family} table {listed(absent, quote='')} on the servers, as in `{field}`. "
                    "The copy fails."
                )
                fix = f"The {family} tables are {listed(sorted(served or ()), quote='')}."
                yield rules.TABLE_REFERENCE.finding(message, copy.at(field), fix=fix, table=str(absent[0]))
    for field in COPY_TABLE_PAIRS[-1]:
        yield from _unknown(trainer, f"{copy.path}.{field}", "The worker aborts at the first copy", "error")


def _weighting(trainer: Trainer, adjust: Node) -> Iterator[Finding]:
    config = adjust.message
    if not config.need_adjust:
        return
    outputs = (
        name for table in trainer.root.message.downpour_param.sparse_table for name in table.sparse_value_name
    )
    if not trainer.worker.exchanges_tables:
        field, state, fix = "need_adjust", f"is not read by {trainer.worker.name}", "Remove it."
    elif config.nid_slot not in outputs:
        field = "nid_slot"
        state = f"is `{config.nid_slot}`, which is no `sparse_value_name`"
        fix = "Name a lookup's output."
    elif not config.ins_weight_slot or trainer.lacks(config.ins_weight_slot):
        field, state = "ins_weight_slot", f"is `{config.ins_weight_slot}`, which is not in the program"
        fix = "Name the variable that holds the samples' weights."
    elif not config.nid_adjw_threshold > 0:
        field = "nid_adjw_threshold"
        state = "is a show count that no key is below"
        fix = "Use a positive count."
    else:
        return
    yield _setting(adjust, field, f"`{field}` {state}, so no weight is adjusted.", fix, "warning")
