"""The passes of a run, and their batches. `learning.is_decided` may end it after any pass."""

from psdesc._core.arguments import DEFAULT_STEPS, FULL_STEPS
from psdesc._run.job import SmokeJob

SHORT_STEPS = 3 * DEFAULT_STEPS
"""What even the largest model may take."""
_LONG_PASS = 100
_MOST_WORK = 10**10
"""Of a run, in dense values times samples."""
_MOST_BATCHES, _MOST_SAMPLES = 200, 12_800


def long_run_batches(batch_size: int) -> int:
    """On a few batches a model soon makes no mistake, and then no rate is too high."""
    return min(_MOST_BATCHES, _MOST_SAMPLES // batch_size)


def pass_ends(job: SmokeJob) -> list[int]:
    """The steps at which the loss is measured."""
    if job.steps:
        return [job.steps]
    dense = sum(group.size for group in job.groups if group.kind != "sparse")
    most = min(FULL_STEPS, _MOST_WORK // max(1, dense * job.batch_size))
    return [
        *range(DEFAULT_STEPS, SHORT_STEPS + 1, DEFAULT_STEPS),
        *range(2 * _LONG_PASS, most + 1, _LONG_PASS),
    ]
