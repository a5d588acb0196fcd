"""Launching again, where an ending may be the rehearsal's own doing."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from psdesc._guest.live import Snapshot
from psdesc._run.rehearsal.checkpoints import CheckpointWatch
from psdesc._run.rehearsal.ending import unawaited_preload
from psdesc._run.rehearsal.launch import Launch, LaunchInput, OnPhase, launched

_ATTEMPTS = 6
_MORE_ROUNDS = 12
_FROM_A_SKIPPED_ROUND = ("LookupError", "FileNotFoundError", "NameError", "AssertionError")


@contextlib.contextmanager
def last_attempt(
    given: LaunchInput, timeout_s: float, on_phase: OnPhase | None
) -> Iterator[tuple[Launch, CheckpointWatch]]:
    """The launch that is to be judged, and what was seen of its checkpoints. All share one deadline."""
    deadline = time.monotonic() + timeout_s
    has_crashed_on_exit = False
    for attempts_left in reversed(range(_ATTEMPTS)):
        checkpoints = CheckpointWatch()
        with launched(given, deadline, checkpoints.look, on_phase) as launch:
            if attempts_left and (again := _another_try(launch)):
                given = again
                continue
            if attempts_left and not has_crashed_on_exit and _crashed_on_exit(launch):
                has_crashed_on_exit = True
                continue
            yield launch, checkpoints
            return


def _crashed_on_exit(launch: Launch) -> bool:
    """For no known cause. Paddle's threads can do that by chance, so it counts only if it happens again."""
    role = launch.ending and launch.ending.role
    return bool(role and launch.crashed_on_exit(role) and not unawaited_preload(launch, role))


def _another_try(launch: Launch) -> LaunchInput | None:
    """What to launch next, or None if this ending stands."""
    given, how = launch.input, launch.ending.how if launch.ending else None
    if launch.line and given.under(launch.line) != given:
        return given.under(launch.line)
    unhooked = launch.first("unhooked")
    if unhooked and unhooked["site"] not in given.sites and launch.first("isolated", refusal=None):
        return given._replace(sites=(*given.sites, unhooked["site"]))
    missed = any(k in e["classes"] for e in launch.all("error", call=None) for k in _FROM_A_SKIPPED_ROUND)
    if how == "failed" and missed and launch.first("cut") and given.rounds < _MORE_ROUNDS:
        return given._replace(rounds=_MORE_ROUNDS)
    # Geo's barrier table loses a waiting trainer if another enters the next barrier before it wakes.
    joining = [
        role for role in launch.trainers if (launch.open_call(role) or {}).get("name") == "init_worker"
    ]
    all_came = len(launch.all("descriptor", file="worker.prototxt")) and all(
        launch.first("call", role, name="init_worker") for role in launch.trainers
    )
    geo = any(event["snapshot"] and _is_geo(event["snapshot"]) for event in launch.all("job"))
    return given if how == "idle" and joining and all_came and geo and launch.trainers[1:] else None


def _is_geo(snapshot: Any) -> bool:
    return bool(Snapshot(*snapshot).strategy["a_sync_configs"]["k_steps"] > 0)
