"""Why a smoke run went wrong: the field most likely to blame, and its fix."""

from typing import NamedTuple

from psdesc._core.catalog.staleness import dense_delay
from psdesc._core.catalog.tables import TRAINER_SIDE_MODES
from psdesc._core.findings import NOWHERE, Location
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.tables import Table
from psdesc._job.job import Job
from psdesc._job.trainer import Trainer
from psdesc._run.job import SmokeJob
from psdesc._run.observations import Part


class LikelyCause(NamedTuple):
    """The field most likely to blame for a part that trained wrongly. Only the run decides that it did."""

    at: Location = NOWHERE
    fix: str | None = None


def table_cause(job: Job, table: Table | None, part: Part, *, probed: bool) -> LikelyCause:
    """`probed`: the table itself mishandled a known gradient, so the TrainerDesc is not to blame."""
    if table is None or not probed:
        return _trainer_cause(job.trainers[0]) if job.descriptors.trainer_descs else LikelyCause()
    if table.kind == "dense":
        return _dense_cause(job.descriptors, table)
    return _sparse_cause(table, part) if table.sparse_rules else LikelyCause(table.node.at())


def bounds_cause(table: Table, part: Part) -> LikelyCause:
    rule = table.rule_of(part)
    assert rule.values
    values = rule.values.message
    fix = (
        f"Keep `learning_rate` ({values.learning_rate:.6g}) and `initial_range` ({values.initial_range:.6g}) "
        "well inside the bounds."
    )
    return LikelyCause(rule.values.at("weight_bounds", 0), fix)


def _trainer_cause(trainer: Trainer) -> LikelyCause:
    if trainer.block.message.skip_ops and not trainer.job.pslib:
        return LikelyCause(
            trainer.block.at("skip_ops", 0), "Check `skip_ops`: it matches operators by substring."
        )
    if trainer.idle:
        return LikelyCause(trainer.root.at("device_worker_name"), "List the loss in `loss_names`.")
    return LikelyCause(
        trainer.root.at("downpour_param"), "Check that the TrainerDesc pushes this table's gradients."
    )


def stale_cause(descriptors: Descriptors) -> LikelyCause:
    if not descriptors.trainer_descs or descriptors.mode != "async":
        return LikelyCause()
    fix = (
        "`pull_dense_param` must list each dense table by its id, with its variables in order and a "
        "`device_num` equal to `thread_num`, and the device worker must be a Downpour one."
    )
    return LikelyCause(descriptors.trainer_descs[0].root.at("pull_dense_param"), fix)


def why_worse(job: SmokeJob) -> str:
    if job.mode == "geo":
        return "Geo trainers, and their threads, each step from weights that lack the others' latest changes."
    if job.mode == "async" and not job.pslib:
        return (
            f"Async trainers send the sum of {dense_delay(1).merged} batches' gradients as one late update."
        )
    return ""


def rate_cause(job: SmokeJob) -> LikelyCause:
    """The highest dense learning rate."""
    descriptors, program = job.descriptors, job.model.programs[0]
    if job.mode in TRAINER_SIDE_MODES and job.optimizer:
        op = next(iter(program.optimizer_ops.values()), None)
        fix = (
            f"Check the learning rates; that of the trainers' optimizer is {job.optimizer.learning_rate:.6g}."
        )
        return LikelyCause(program.source(op) if op else NOWHERE, fix)
    rates = [
        (abs(table.dense_rule.scalars["LearningRate"]), index)
        for index, table in enumerate(descriptors.tables)
        if table.kind == "dense" and "LearningRate" in table.dense_rule.scalars
    ]
    if not rates:
        return LikelyCause(fix="Check the learning rates.")
    table = descriptors.tables[max(rates)[1]]
    rate = table.dense_rule.scalars["LearningRate"]
    return LikelyCause(_dense_rate(table), f"Check the learning rates; that of {table.label} is {rate:.6g}.")


def _dense_rate(table: Table) -> Location:
    node = table.dense_rule.node
    if table.dialect == "pslib":
        return node.child(node.message.name).at("learning_rate")
    return node.at("initializers", list(node.message.params).index("LearningRate"))


def _dense_cause(descriptors: Descriptors, table: Table) -> LikelyCause:
    rule = table.dense_rule
    rate = rule.scalars.get("LearningRate")
    if table.dialect == "one_ps" and rule.node.message.sync and descriptors.mode != "sync":
        return LikelyCause(
            rule.node.at("sync"), "Set `sync: false`: only sync mode's barrier applies the pushes."
        )
    if rate is not None and rate < 1e-7:
        return LikelyCause(_dense_rate(table), f"The learning rate is {rate:.6g}; make it larger than zero.")
    if table.dialect == "pslib" or (rate is None) != (descriptors.mode == "geo"):
        return LikelyCause(rule.node.at("name"), f"Check that the rule `{rule.name}` suits these variables.")
    fix = f"Check `dims` against each server's share of `fea_dim` {table.fea_dim}, and the `initializers`."
    return LikelyCause(rule.node.at("dims", 0), fix)


def _sparse_cause(table: Table, part: Part) -> LikelyCause:
    rule = table.rule_of(part)
    if rule.values is None:
        return LikelyCause(rule.node.at("name"))
    values = rule.values.message
    bounds = list(values.weight_bounds)
    if values.learning_rate <= 0:
        fix = f"The learning rate is {values.learning_rate:.6g}; make it larger than zero."
        return LikelyCause(rule.values.at("learning_rate"), fix)
    if len(bounds) > 1 and bounds[0] >= bounds[1]:
        return LikelyCause(rule.values.at("weight_bounds", 0), "Give a lower bound and then a higher one.")
    if getattr(values, "initial_g2sum", 1) <= 0:
        return LikelyCause(rule.values.at("initial_g2sum"), "Make `initial_g2sum` larger than zero.")
    if part == "embedx" and table.accessor and table.accessor.gpu_only:
        return LikelyCause(
            table.accessor_node.at("accessor_class"), "Outside gpubox, use `CtrCommonAccessor`."
        )
    if part == "embedx" and (threshold := table.accessor_node.message.embedx_threshold):
        fix = f"Lower `embedx_threshold`: no id reached a score of {threshold}."
        return LikelyCause(table.accessor_node.at("embedx_threshold"), fix)
    return LikelyCause(rule.values.at(), f"Check the values of `{rule.name}`.")
