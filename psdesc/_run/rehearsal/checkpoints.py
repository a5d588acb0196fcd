"""The saves and loads of a launch, each looked at before the script goes on."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from psdesc._checkpoint.layout import RESUMABLE_SAVE_MODES
from psdesc._checkpoint.rules import CHECKPOINT_UNCHECKED
from psdesc._core.errors import CannotRunError, InputError
from psdesc._core.findings import Finding
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._processes.paddle_logs import LOAD_REFUSED, SAVE_REFUSED, complaints
from psdesc._run.rehearsal import rules
from psdesc._run.rehearsal.capture import capture
from psdesc._run.rehearsal.launch import Event, Launch

_REFUSALS = (("load", LOAD_REFUSED, rules.LOAD), ("save", SAVE_REFUSED, rules.SAVE))


class CheckpointWatch:
    def __init__(self) -> None:
        self._looked = {"save": 0, "load": 0}
        self._descriptors: Descriptors | None = None
        self._found: dict[object, Finding] = {}
        self._remarks: dict[object, Finding] = {}
        """What is no error, such as that a checkpoint was only sampled. Each rule once for each call."""

    def look(self, launch: Launch) -> None:
        for kind, done in self._looked.items():
            events = launch.all(kind)
            self._looked[kind] = len(events)
            for event in events[done:]:
                self._check(launch, event)

    def findings(self, launch: Launch) -> list[Finding]:
        """At the end. The script may have put files of its own into the last checkpoint since."""
        self._looked["save"] = len(launch.all("save"))  # one that a failure cut off is no second fault
        self.look(launch)
        last = launch.all("save")[-1:] if launch.ending and launch.ending.how == "finished" else []
        for event in (each for save in last for each in launch.all("save", path=save["path"])):
            if launch.seen(event["path"]).exists():
                self._check(launch, event)
        errors = list(self._found.values()) or [*_logged(launch), *_unused_warm_start(launch)]
        return [*errors, *self._remarks.values()]

    def _check(self, launch: Launch, event: Event) -> None:
        if not self._descriptors:
            with contextlib.suppress(InputError):  # the verdict says why
                captured = capture(launch)
                self._descriptors = captured.descriptors if captured else None
        key = (event["kind"], str(event["at"]))
        if not self._descriptors or key in self._found or int(event["mode"]) not in RESUMABLE_SAVE_MODES:
            return
        folder, shown, at = launch.seen(event["path"]), event["shown"], launch.place(event["at"])
        findings = _findings(folder, self._descriptors, event.get("table"), shown)
        for each in findings:
            # A rehearsal's own saves are too young to show all that could be checked.
            if each.severity != "error" and each.rule != CHECKPOINT_UNCHECKED.id:
                message = f"In `{shown}`: {each.message.replace(str(folder), shown)}"
                self._remarks[key, each.rule] = replace(each, message=message, **at._asdict())
        if not (fault := next((each for each in findings if each.severity == "error"), None)):
            return
        cause, fix = (text and text.replace(str(folder), shown) for text in (fault.message, fault.fix))
        if fault.file and Path(fault.file).parent.parent == folder:
            place = f"{shown}/{Path(fault.file).relative_to(folder)}{f':{fault.line}' if fault.line else ''}"
            cause = f"{place}: {cause}"
        if event["kind"] == "save" and not os.path.isdir(folder):  # noqa: PTH112 (it never raises)
            message = f"The save to `{shown}` wrote nothing, and Paddle goes on."
            found = rules.SAVE.finding(message, at, fix="Check that this folder can be made and written.")
        elif event["kind"] == "save":
            found = rules.SAVE.finding(f"What was saved in `{shown}` cannot be loaded. {cause}", at, fix=fix)
        else:
            found = rules.LOAD.finding(f"The load of `{shown}` goes wrong. {cause}", at, fix=fix)
        self._found[key] = replace(found, table=fault.table)


def _findings(folder: Path, descriptors: Descriptors, table_id: int | None, shown: str) -> list[Finding]:
    from psdesc._checkpoint.loading import check_checkpoint
    from psdesc._checkpoint.storage import StoredPath

    if not os.path.isdir(folder):  # noqa: PTH112 (it never raises)
        message = "There is no such folder, which Paddle only logs unless a server dies of it."
        return [rules.LOAD.finding(message, fix=f"Check that `{shown}` is the folder that a save wrote.")]
    try:
        return check_checkpoint(StoredPath.unresolved(folder), descriptors, table_id=table_id)
    except CannotRunError as error:
        return list(error.findings)


def _logged(launch: Launch) -> Iterator[Finding]:
    for kind, refusal, rule in _REFUSALS:
        said = (
            line for role in launch.trainers for line in complaints(launch.log(role)) if refusal.is_in(line)
        )
        if (line := next(said, None)) and (event := launch.first(kind)):
            message = f'A {kind} was refused, which Paddle only logs: "{line}".'
            yield rule.finding(
                message, launch.place(event["at"]), fix="Check the path, and the servers' logs."
            )


def _unused_warm_start(launch: Launch) -> Iterator[Finding]:
    call, server = launch.first("call", name="init_server"), launch.servers[0]
    if not call or not call["path"] or not launch.first("call", server, name="run_server"):
        return
    loaded = {event.get("table") for event in launch.all("load", server)}
    captured = capture(launch)
    tables = captured.descriptors.tables if captured and captured.descriptors else []
    if not any(table.kind == "sparse" and table.id in loaded for table in tables):
        yield rules.LOAD.finding(
            f"The warm start from `{call['path']}` loads nothing: it is only for served sparse tables.",
            launch.place(call["at"]),
            fix="Load the model in the trainers, after `init_worker`.",
        )
