"""A smoke run on real Paddle: train and save on one cluster, then load on a fresh one, under one deadline."""

import contextlib
import math
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from psdesc._core.arguments import OnProgress
from psdesc._core.errors import cannot_run
from psdesc._core.files import real_path
from psdesc._guest.plan import GIVEN_CHECKPOINT, OWN_CHECKPOINT, SURVEY, ClusterPlan, write_input
from psdesc._processes.cluster import ClusterRun, Launcher
from psdesc._processes.interpreter import find_paddle_python, free_ports
from psdesc._processes.supervisor import scratch_folder
from psdesc._run.job import SmokeJob
from psdesc._run.learning import LossHistory, is_decided, learning_fault, weight_change
from psdesc._run.length import SHORT_STEPS
from psdesc._run.observations import Comparison, Movement, Observations, judge_pinning
from psdesc._run.paddle_engine.plan import fewer_shards, is_minimized, plan_for
from psdesc._run.paddle_engine.refusals import check_job, check_survey, reason_not_to_save
from psdesc._run.paddle_engine.watch import BarrierRaceError, PaddleRun

_REBUILT = (
    "The program was saved before `minimize`, or without its startup program, so a plain optimizer stood in "
    "for yours: no clipping, regularizer or rate of a single parameter took part."
)


def run_on_paddle(job: SmokeJob, on_progress: OnProgress | None) -> Observations:
    """Raises `ClusterError` if the cluster does not get to the end, and `CannotRunError`."""
    check_job(job)
    fewer = fewer_shards(job)
    if unsaved := reason_not_to_save(job, fewer):
        fewer = {}
    with paddle_clusters(job) as clusters:
        plan = plan_for(job, fewer, saves=unsaved is None)
        clusters.survey()
        if job.load:
            (clusters.folder / GIVEN_CHECKPOINT).symlink_to(real_path(job.load))
        seen = _observations(job, clusters.run(plan, on_progress))
        seen.fewer_shards = sorted(fewer.items())
        if unsaved:
            seen.skipped["save-load"] = unsaved
        elif not seen.not_finite:
            loaded = clusters.run(plan._replace(programs=[], reloading=True))
            seen.loaded = [Comparison(**entry) for own in loaded for entry in own]
        if job.save:
            _copy_checkpoint(clusters.folder / OWN_CHECKPOINT, job.save)
        if _needs_free_start(job, plan, seen):
            again = _observations(job, clusters.run(plan._replace(steps=1, saves=False), on_progress))
            if not _learns(again):
                seen.histories, seen.not_finite = again.histories, again.not_finite
    return seen


def _learns(seen: Observations) -> bool:
    finite = not seen.not_finite and math.isfinite(seen.loss_after)
    return finite and not any(map(learning_fault, seen.histories))


def _needs_free_start(job: SmokeJob, plan: ClusterPlan, seen: Observations) -> bool:
    """The single steps at the start can carry quickly moving weights past where a launch loses them."""
    free = not job.steps and plan.pass_ends[-1] >= SHORT_STEPS
    return free and _learns(seen) and not all(map(is_decided, seen.histories))


def _observations(job: SmokeJob, trainers: list[dict[str, Any]]) -> Observations:
    first = trainers[0]
    return Observations(
        device="cpu",
        processes=(job.cluster.servers, len(trainers)),
        losses=first["losses"],
        histories=[_history(job, first["steps"], entry) for entry in first["histories"]],
        not_finite=first["not_finite"],
        movements=[_movement(**entry) for entry in first["movements"]],
        used_tables=first["used_tables"],
        frozen=[Comparison(**entry) for own in trainers for entry in own["frozen"]],
        copies=[Comparison(**entry) for own in trainers for entry in own["copies"]],
        assumptions=[] if is_minimized(job) or job.stand_in else [_REBUILT],
        skipped={"resume": "Paddle's checkpoint omits state, so only the torch engine can resume exactly"},
        examples_per_s=sum(own["examples"] for own in trainers) / max(own["seconds"] for own in trainers),
    )


def _history(job: SmokeJob, steps: int, entry: dict[str, Any]) -> LossHistory:
    fields = {**entry, "weight_change": weight_change(*entry["weight_change"])}
    return LossHistory(steps=steps, loaded=job.load is not None, **fields)


def _movement(on_bounds: float = 0.0, **fields: Any) -> Movement:
    movement = Movement(**fields)
    return judge_pinning(movement, on_bounds * movement.values)


def _copy_checkpoint(saved: Path, target: Path) -> None:
    try:
        shutil.copytree(saved, target, dirs_exist_ok=True)
    except OSError as error:
        raise cannot_run(f"Cannot save the checkpoint: {error.strerror or error}.") from None


_ATTEMPTS = 6


class PaddleClusters:
    def __init__(self, job: SmokeJob, launcher: Launcher, folder: Path, python: str) -> None:
        self.folder = folder
        self._job, self._launcher, self._python = job, launcher, python
        self._start = time.monotonic()

    def survey(self) -> None:
        """Raises `CannotRunError` unless this Paddle, on this machine, can run the job."""
        found = self._launcher.run(ClusterRun(self.folder, [SURVEY], timeout_s=self._job.timeout_s))
        check_survey(self._job, found[SURVEY], self._python)

    def run(self, plan: ClusterPlan, on_progress: OnProgress | None = None) -> list[Any]:
        """Fresh servers and trainers; returns what each trainer did."""
        for _ in range(_ATTEMPTS - 1):
            with contextlib.suppress(BarrierRaceError):
                return self._attempt(plan, on_progress, may_retry=True)
        return self._attempt(plan, on_progress, may_retry=False)

    def _attempt(self, plan: ClusterPlan, on_progress: OnProgress | None, *, may_retry: bool) -> list[Any]:
        for left in (*self.folder.glob("server-*"), *self.folder.glob("trainer-*")):
            shutil.rmtree(left) if left.is_dir() else left.unlink()
        try:
            write_input(self.folder, plan._replace(ports=free_ports(len(plan.server_texts))))
        except OSError as error:
            raise cannot_run(f"Cannot write to the temporary folder: {error.strerror}.") from None
        servers = [f"server {rank}" for rank in range(len(plan.server_texts))]
        trainers = [f"trainer {rank}" for rank in range(plan.trainers)]
        run = PaddleRun(self._job, self.folder, servers, trainers, on_progress, may_retry=may_retry)
        results = self._launcher.run(run, began=self._start)
        return [results[role] for role in trainers]


@contextlib.contextmanager
def paddle_clusters(job: SmokeJob) -> Iterator[PaddleClusters]:
    """Paddle is being imported when this returns."""
    python = find_paddle_python(job.paddle_python, purpose="The Paddle engine")
    with scratch_folder() as folder, python.launcher(allow_open_ports=job.allow_open_ports) as launcher:
        yield PaddleClusters(job, launcher, folder, python.executable)
