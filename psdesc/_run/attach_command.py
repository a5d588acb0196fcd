"""`psdesc attach -- COMMAND`: what `attach` does, for a script that is not edited."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from psdesc._core.arguments import FailOn, as_names
from psdesc._core.errors import InputError, PsdescError, cannot_run, reporting_paths, require_posix
from psdesc._core.files import StrPath
from psdesc._core.findings import Report
from psdesc._guest.checkpoints import CheckpointCall
from psdesc._guest.live import Snapshot
from psdesc._guest.script.attach import holding
from psdesc._guest.script.journal import Settings
from psdesc._job.inputs import DescriptorSource
from psdesc._processes.interpreter import words_of
from psdesc._processes.supervisor import Event, Run, scratch_folder, supervise
from psdesc._run.attach import AttachOptions
from psdesc._run.guard.role import RoleGuard

_ROLE = "script"


def attach_command(
    command: Sequence[StrPath],
    *,
    descriptors: DescriptorSource | None = None,
    as_written: bool = False,
    baseline: DescriptorSource | None = None,
    fail_on: FailOn = "any",
    ignore: Sequence[str] = (),
    on_report: Callable[[Report], None] | None = None,
) -> int:
    """Run `command`, one role of a real launch, and do what `attach` does just before that role starts.

    `on_report` is called with each verdict, and the other arguments are `attach`'s. On an error the role does
    not start, or ends before the load. The command shares this process's streams and, if this is the main
    thread, its signals.

    Returns the command's exit code, which is never 0 after an error. Raises `CannotRunError` if the command
    cannot start, or ends well without having started a role.
    """
    words, options = (
        words_of(command),
        AttachOptions(descriptors, as_written, baseline, fail_on, as_names(ignore)),
    )
    options.check()
    require_posix("`attach`")
    with scratch_folder() as folder, holding(folder):
        run = _AttachedRun(folder, options, on_report)
        environment = Settings(str(folder), _ROLE, options.needs).environment(dict(os.environ))
        try:
            process = subprocess.Popen(words, env=environment)
        except OSError as error:
            raise cannot_run(f"Cannot start `{words[0]}`: {error.strerror}.") from None
        with _passing_signals_to(process):
            supervise(run, process.pid, lambda: process.poll() is None)
    if not run.exit_codes and not process.returncode:
        fix = "It must reach `init_server` or `init_worker`, in a Python that keeps PYTHONPATH."
        raise cannot_run("The command started no role, so nothing was judged.", fix=fix)
    # A wrapper may have hidden the script's refusal.
    own = 128 - process.returncode if process.returncode < 0 else process.returncode
    return max(run.exit_codes, default=0) or own


class _AttachedRun(Run):
    """A real launch, which has no deadline and may wait for as long as it likes."""

    def __init__(
        self, folder: Path, options: AttachOptions, on_report: Callable[[Report], None] | None
    ) -> None:
        super().__init__(folder, [_ROLE])
        self._options, self._on_report = options, on_report
        self.exit_codes: list[int] = []
        """Of each verdict."""
        self._guards: dict[int, RoleGuard] = {}
        """By process: a wrapper may run several scripts."""

    def take(self, event: Event) -> None:
        """Keeps none, since a launch may last for months."""

    def reply(self, question: Event) -> dict[str, Any]:
        return self._verdict_on_call(question) if "call" in question else self._verdict_on_job(question)

    def _verdict_on_call(self, question: Event) -> dict[str, Any]:
        report = self._guards[question["started_by"]].at(question["step"], CheckpointCall(*question["call"]))
        if report.findings and self._on_report:
            self._on_report(report)
        if report.passed:
            return {"exit_code": 0}
        self.exit_codes.append(InputError.exit_code)
        return {"exit_code": InputError.exit_code}

    def _verdict_on_job(self, question: Event) -> dict[str, Any]:
        snapshot = Snapshot(*question["snapshot"])
        try:
            if "refusal" in question:
                raise self._options.refusal(snapshot, question["refusal"])
            with reporting_paths():
                report, replacement, self._guards[question["pid"]] = self._options.judge(snapshot)
            exit_code = 0
        except PsdescError as error:
            report, replacement, exit_code = Report(findings=error.findings), None, error.exit_code
        self.exit_codes.append(exit_code)
        if self._on_report:
            self._on_report(report)
        return {"replacement": replacement, "exit_code": exit_code}


@contextlib.contextmanager
def _passing_signals_to(process: subprocess.Popen[bytes]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
                before = signal.signal(number, lambda received, _: process.send_signal(received))
                stack.callback(signal.signal, number, before or signal.SIG_DFL)
        yield
