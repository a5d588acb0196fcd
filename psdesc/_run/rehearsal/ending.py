"""How the roles of a launch exit, once their work is done."""

import signal
from collections.abc import Iterator

from psdesc._core.findings import Finding
from psdesc._core.wording import sentence
from psdesc._run.rehearsal import rules
from psdesc._run.rehearsal.launch import Event, Launch

_ABORTED = (-signal.SIGABRT, 128 + signal.SIGABRT)


def unawaited_preload(launch: Launch, role: str) -> Event | None:
    """The first preload of the role that it has not waited for."""
    last_wait = {wait["dataset"]: wait["time"] for wait in launch.all("preloaded", role)}
    unawaited = (
        each for each in launch.all("preload", role) if each["time"] > last_wait.get(each["dataset"], 0)
    )
    return next(unawaited, None)


def preload_finding(launch: Launch, preload: Event) -> Finding:
    return rules.CALL_ORDER.finding(
        f"Nothing awaits this `preload_into_memory`, so {preload['role']} aborts as it frees the dataset.",
        launch.place(preload["at"]),
        fix="Call the dataset's `wait_preload_done()` after the last pass too, or preload only for a pass "
        "that follows. With PaddleRec's online trainer, set `runner.prefetch: False`.",
    )


def aborted_by_preload(launch: Launch, role: str) -> Finding | None:
    """Of a role that has failed, if that is why. Paddle's own calls abort for other reasons."""
    ended = launch.first("ended", role)
    aborted = ended is not None and (ended["code"] in _ABORTED or "terminate called" in launch.log(role))
    if aborted and not launch.fatal_error(role) and not launch.open_call(role):
        preload = unawaited_preload(launch, role)
        return preload_finding(launch, preload) if preload else None
    return None


def exit_findings(launch: Launch) -> Iterator[Finding]:
    """Of a launch whose trainers have all got to the end of their script."""
    if role := next(filter(launch.never_stops_worker, launch.trainers), None):
        yield rules.CALL_ORDER.finding(
            f"{sentence(role)} ends without `stop_worker`, so its client's threads crash it as Python exits.",
            launch.place(launch.all("call", role)[-1]["at"]),
            fix="Call `fleet.stop_worker()` at the end, on every trainer.",
        )
    if launch.line and not launch.line.is_old and not launch.first("ended", launch.servers[0]):
        yield rules.LAUNCHER.finding(
            "The servers run on after the trainers have ended, and this launcher waits for them.",
            fix="Kill the servers once the trainers have ended, as the old launcher (`--worker_num`) does.",
        )
