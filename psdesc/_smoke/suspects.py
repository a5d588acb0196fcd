"""For a part that trained wrongly, the field most likely to blame. Only the run decides that it did."""

from typing import NamedTuple

from psdesc._base.findings import NOWHERE, Location
from psdesc._descriptors.descriptors import Descriptors
from psdesc._descriptors.tables import Table
from psdesc._job.job import Job
from psdesc._job.trainer import Trainer
from psdesc._smoke.observations import Part


class Suspect(NamedTuple):
    at: Location = NOWHERE
    fix: str | None = None


def table_suspect(job: Job, table: Table | None, part: Part, *, probed: bool) -> Suspect:
    """`probed`: the table itself mishandled a known gradient, so the TrainerDesc is not to blame."""
    if table is None or not probed:
        return trainer_suspect(job.trainers[0]) if job.descriptors.trainer_descs else Suspect()
    if table.kind == "dense":
        return _dense_suspect(job.descriptors, table)
    return _sparse_suspect(table, part) if table.sparse_rules else Suspect(table.node.at())


def bounds_suspect(table: Table, part: Part) -> Suspect:
    rule = table.rule_of(part)
    assert rule.values
    values = rule.values.message
    fix = (
        f"Keep `learning_rate` ({values.learning_rate:.6g}) and `initial_range` ({values.initial_range:.6g}) "
        "well inside the bounds."
    )
    return Suspect(rule.values.at("weight_bounds", 0), fix)


def trainer_suspect(trainer: Trainer) -> Suspect:
    if trainer.block.message.skip_ops and not trainer.job.pslib:
        return Suspect(
            trainer.block.at("skip_ops", 0), "Check `skip_ops`: it matches operators by substring."
        )
    if trainer.idle:
        return Suspect(trainer.root.at("device_worker_name"), "List the loss in `loss_names`.")
    return Suspect(
        trainer.root.at("downpour_param"), "Check that the TrainerDesc pushes this table's gradients."
    )


def copy_suspect(descriptors: Descriptors) -> Suspect:
    if not descriptors.trainer_descs or descriptors.mode != "async":
        return Suspect()
    fix = (
        "`pull_dense_param` must list each dense table by its id, with its variables in order and a "
        "`device_num` equal to `thread_num`, and the device worker must be a Downpour one."
    )
    return Suspect(descriptors.trainer_descs[0].root.at("pull_dense_param"), fix)


def rate_suspect(descriptors: Descriptors) -> Suspect:
    """The highest dense learning rate."""
    rates = [
        (abs(table.dense_rule.scalars["LearningRate"]), index)
        for index, table in enumerate(descriptors.tables)
        if table.kind == "dense" and "LearningRate" in table.dense_rule.scalars
    ]
    if not rates:
        return Suspect(fix="Check the learning rates.")
    table = descriptors.tables[max(rates)[1]]
    rate = table.dense_rule.scalars["LearningRate"]
    return Suspect(_dense_rate(table), f"Check the learning rates; that of {table.label} is {rate:.6g}.")


def _dense_rate(table: Table) -> Location:
    node = table.dense_rule.node
    if table.dialect == "pslib":
        return node.child(node.message.name).at("learning_rate")
    return node.at("initializers", list(node.message.params).index("LearningRate"))


def _dense_suspect(descriptors: Descriptors, table: Table) -> Suspect:
    rule = table.dense_rule
    rate = rule.scalars.get("LearningRate")
    if table.dialect == "one_ps" and rule.node.message.sync and descriptors.mode != "sync":
        return Suspect(
            rule.node.at("sync"), "Set `sync: false`: only sync mode's barrier applies the pushes."
        )
    if rate is not None and rate < 1e-7:
        return Suspect(_dense_rate(table), f"The learning rate is {rate:.6g}; make it larger than zero.")
    if table.dialect == "pslib" or (rate is None) != (descriptors.mode == "geo"):
        return Suspect(rule.node.at("name"), f"Check that the rule `{rule.name}` suits these variables.")
    fix = f"Check `dims` against each server's share of `fea_dim` {table.fea_dim}, and the `initializers`."
    return Suspect(rule.node.at("dims", 0), fix)


def _sparse_suspect(table: Table, part: Part) -> Suspect:
    rule = table.rule_of(part)
    if rule.values is None:
        return Suspect(rule.node.at("name"))
    values = rule.values.message
    bounds = list(values.weight_bounds)
    if values.learning_rate <= 0:
        fix = f"The learning rate is {values.learning_rate:.6g}; make it larger than zero."
        return Suspect(rule.values.at("learning_rate"), fix)
    if len(bounds) > 1 and bounds[0] >= bounds[1]:
        return Suspect(rule.values.at("weight_bounds", 0), "Give a lower bound and then a higher one.")
    if getattr(values, "initial_g2sum", 1) <= 0:
        return Suspect(rule.values.at("initial_g2sum"), "Make `initial_g2sum` larger than zero.")
    if part == "embedx" and table.accessor and table.accessor.gpu_only:
        return Suspect(table.accessor_node.at("accessor_class"), "Outside gpubox, use `CtrCommonAccessor`.")
    if part == "embedx" and (threshold := table.accessor_node.message.embedx_threshold):
        fix = f"Lower `embedx_threshold`: no id reached a score of {threshold}."
        return Suspect(table.accessor_node.at("embedx_threshold"), fix)
    return Suspect(rule.values.at(), f"Check the values of `{rule.name}`.")
