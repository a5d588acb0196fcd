"""How long a run trains when `--steps` does not say. A rate that is too high can take hundreds to show."""

import math
import statistics
from collections.abc import Sequence

from psdesc._core.arguments import DEFAULT_STEPS
from psdesc._core.catalog.tables import TRAINER_SIDE_MODES
from psdesc._run.job import SmokeJob

SHORT_STEPS = 3 * DEFAULT_STEPS
_LONG_STEPS, _LONG_PASS = 800, 100
_MOST_WORK = 10**10
"""Of a long run, in dense values times samples."""
_MOST_BATCHES, _MOST_SAMPLES = 200, 12_800


def long_run_batches(batch_size: int) -> int:
    """On a few batches a model soon makes no mistake, and then even a wild rate moves nothing."""
    return min(_MOST_BATCHES, _MOST_SAMPLES // batch_size)


def pass_ends(job: SmokeJob) -> list[int]:
    """The steps at which the loss is measured, and the run may end."""
    if job.steps:
        return [job.steps]
    dense = sum(group.size for group in job.groups if group.kind != "sparse")
    most = min(_LONG_STEPS, _MOST_WORK // max(1, dense * job.batch_size))
    long = range(2 * _LONG_PASS, most + 1, _LONG_PASS)
    if long and is_bold(job):
        return [SHORT_STEPS, *long]
    return [*range(DEFAULT_STEPS, SHORT_STEPS + 1, DEFAULT_STEPS), *long]


def steps_on_few_batches(job: SmokeJob) -> int:
    """A healthy loss falls soon on those. A run that will be long anyway starts as a launch does."""
    return 0 if not job.steps and pass_ends(job)[0] == SHORT_STEPS else SHORT_STEPS


_SMALLEST_WEIGHT = 0.1
_RESTLESS_STRIDE, _RESTLESS_RISE = 0.5, 2.0
_BOLD_RATE = 0.1


def stride_of(moved: float, size: float, count: int) -> float:
    """How far `count` dense weights have gone, for their size. Both are sums of squares."""
    return math.sqrt(moved / max(size, _SMALLEST_WEIGHT**2 * max(1, count)))


def is_restless(stride: float, losses: Sequence[float], before: float) -> bool:
    """Whether a pass was so violent that a fallen loss may not stay down."""
    return stride > _RESTLESS_STRIDE or max(losses) > _RESTLESS_RISE * max(abs(before), abs(losses[0]))


def _bold_formulas(job: SmokeJob) -> set[str]:
    """The dense updates that have a high rate."""
    if job.mode in TRAINER_SIDE_MODES:
        rates = [(job.optimizer.kind, job.optimizer.learning_rate)] if job.optimizer else []
    else:
        rules = (table.dense_rule for table in job.tables if table.kind == "dense")
        rates = [(x.kind.formula, x.scalars.get("LearningRate", 0)) for x in rules if x.kind]
    return {formula for formula, rate in rates if rate >= _BOLD_RATE}


def is_bold(job: SmokeJob) -> bool:
    """Whether the dense rate is one that can start calmly and diverge much later."""
    return bool(_bold_formulas(job))


def needs_second_start(job: SmokeJob) -> bool:
    """At a bold rate, the start values can decide whether a job trains, and Paddle draws them anew."""
    return not job.steps and not job.load and is_bold(job)


def had_time_to_learn(job: SmokeJob, steps: int) -> bool:
    """After the whole long run of bold steps that grow with the gradient, a high loss is stuck, not slow."""
    return not job.steps and steps >= _LONG_STEPS and not _bold_formulas(job).isdisjoint(("sgd", "momentum"))


def settled_loss(measured: Sequence[float]) -> float:
    """Of the losses after each pass. A restless run's last one is a matter of luck."""
    return statistics.median_high(measured[-3:]) if math.isfinite(measured[-1]) else measured[-1]
