"""`psdesc attach -- COMMAND`: what `attach` does, for a script that is not edited."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from typing import Any

from psdesc._core.errors import PsdescError, cannot_run, reporting_paths, require_posix
from psdesc._core.findings import Report
from psdesc._guest.live import Snapshot
from psdesc._guest.script import journal
from psdesc._processes.supervisor import scratch_folder
from psdesc._run.attach import AttachOptions

_ROLE = "script"
_POLL_S, _POLL_WHEN_JUDGED_S = 0.02, 1.0


def run_attached(command: Sequence[str], options: AttachOptions, on_report: Callable[[Report], None]) -> int:
    """The command's exit code. Raises `CannotRunError` if it ends well without having started a role."""
    options.check()
    require_posix("`attach`")
    with scratch_folder() as folder:
        environment = journal.Settings(str(folder), _ROLE, options.needs).environment(dict(os.environ))
        try:
            process = subprocess.Popen(command, env=environment)
        except OSError as error:
            raise cannot_run(f"Cannot start `{command[0]}`: {error.strerror}.") from None
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, lambda received, _: process.send_signal(received))
        reader, codes = journal.Reader(folder, _ROLE), list[int]()
        while process.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_WHEN_JUDGED_S if codes else _POLL_S)
            for event in reader.new_events():
                verdict = _verdict(event, options, on_report)
                codes.append(verdict["exit_code"])
                journal.answer(folder, event, verdict)
    if not codes and not process.returncode:
        fix = "It must reach `init_server` or `init_worker`, in a Python that keeps PYTHONPATH."
        raise cannot_run("The command started no role, so nothing was judged.", fix=fix)
    # A wrapper may have hidden the script's refusal.
    return (128 - process.returncode if process.returncode < 0 else process.returncode) or max(codes)


def _verdict(
    event: dict[str, Any], options: AttachOptions, on_report: Callable[[Report], None]
) -> dict[str, Any]:
    snapshot = Snapshot(*event["snapshot"])
    try:
        if "refusal" in event:
            raise options.refusal(snapshot, event["refusal"])
        with reporting_paths():
            report, replacement = options.judge(snapshot)
    except PsdescError as error:
        on_report(Report(findings=error.findings))
        return {"replacement": None, "exit_code": error.exit_code}
    on_report(report)
    return {"replacement": replacement, "exit_code": 0}
