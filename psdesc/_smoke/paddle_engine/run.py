"""A smoke run on real Paddle: train and save on one cluster, then load on a fresh one."""

import shutil
from pathlib import Path
from typing import Any

from psdesc._base.arguments import OnProgress
from psdesc._base.errors import cannot_run
from psdesc._base.files import real_path
from psdesc._paddle.guest.plan import GIVEN_CHECKPOINT, OWN_CHECKPOINT
from psdesc._smoke.job import SmokeJob
from psdesc._smoke.observations import Comparison, Movement, Observations
from psdesc._smoke.paddle_engine.cluster import paddle_clusters
from psdesc._smoke.paddle_engine.planning import plan_for
from psdesc._smoke.paddle_engine.programs import clips_gradients
from psdesc._smoke.paddle_engine.refusals import check_job, reason_not_to_save
from psdesc._smoke.probes import judge_pinning

_NOT_CLIPPED = "The program clips its gradients, and this run did not."


def run_on_paddle(job: SmokeJob, on_progress: OnProgress | None) -> Observations:
    """Raises `ClusterError` if the cluster does not get to the end, and `CannotRunError`."""
    check_job(job)
    unsaved = reason_not_to_save(job)
    with paddle_clusters(job) as clusters:
        plan = plan_for(job, saves=unsaved is None)
        clusters.survey()
        if job.load:
            (clusters.folder / GIVEN_CHECKPOINT).symlink_to(real_path(job.load))
        seen = _observations(job, clusters.run(plan, on_progress))
        if unsaved:
            seen.skipped["save-load"] = unsaved
        elif not seen.not_finite:
            loaded = clusters.run(plan._replace(programs=[], reloading=True))
            seen.loaded = [Comparison(**entry) for own in loaded for entry in own]
        if job.save:
            _copy_checkpoint(clusters.folder / OWN_CHECKPOINT, job.save)
    return seen


def _observations(job: SmokeJob, trainers: list[dict[str, Any]]) -> Observations:
    first = trainers[0]
    return Observations(
        device="cpu",
        processes=(job.cluster.servers, len(trainers)),
        losses=first["losses"],
        loss_before=first["loss_before"],
        loss_after=first["loss_after"],
        not_finite=first["not_finite"],
        movements=[_movement(**entry) for entry in first["movements"]],
        used_tables=first["used_tables"],
        frozen=[Comparison(**entry) for own in trainers for entry in own["frozen"]],
        copies=[Comparison(**entry) for own in trainers for entry in own["copies"]],
        assumptions=[_NOT_CLIPPED] * any(map(clips_gradients, job.model.programs)),
        skipped={"resume": "Paddle's checkpoint omits state, so only the torch engine can resume exactly"},
        examples_per_s=sum(own["examples"] for own in trainers) / max(own["seconds"] for own in trainers),
    )


def _movement(on_bounds: float = 0.0, **fields: Any) -> Movement:
    movement = Movement(**fields)
    return judge_pinning(movement, on_bounds * movement.values)


def _copy_checkpoint(saved: Path, target: Path) -> None:
    try:
        shutil.copytree(saved, target, dirs_exist_ok=True)
    except OSError as error:
        raise cannot_run(f"Cannot save the checkpoint: {error.strerror or error}.") from None
