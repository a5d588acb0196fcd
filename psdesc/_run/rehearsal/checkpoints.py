"""The saves and loads of a launch, each looked at before the script goes on."""

import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import replace

from psdesc._checkpoint.layout import RESUMABLE_SAVE_MODES
from psdesc._checkpoint.loading import READ_BYTES, LoadCheck, ReadLimit
from psdesc._checkpoint.rules import CHECKPOINT_UNCHECKED
from psdesc._checkpoint.saved import SavedCheckpoint
from psdesc._checkpoint.storage import StoredPath
from psdesc._core.catalog.paths import REMOTE_PREFIXES
from psdesc._core.errors import CannotRunError, InputError, PsdescError
from psdesc._core.findings import Finding
from psdesc._core.limits import MIB
from psdesc._job.job import Job
from psdesc._processes.paddle_logs import LOAD_REFUSED, SAVE_REFUSED, complaints
from psdesc._run.guard.loads import Load, LoadJudge, at_call
from psdesc._run.guard.rules import WARM_START_LOSES_DENSE
from psdesc._run.rehearsal import rules
from psdesc._run.rehearsal.capture import capture
from psdesc._run.rehearsal.launch import Event, Launch

_LOADED_BYTES = 128 * MIB
"""Of a checkpoint that the script loads. Reading them takes about as long as the data may."""
_USES_THE_MODEL = ("train_from_dataset", "infer_from_dataset", "Executor.run", "stop_worker")
_REFUSALS = (("load", LOAD_REFUSED, rules.LOAD), ("save", SAVE_REFUSED, rules.SAVE))


class CheckpointWatch:
    def __init__(self) -> None:
        self._looked = {"save": 0, "load": 0}
        self._job: Job | None = None
        self._judge: LoadJudge | None = None
        self._judged: set[tuple[str, float]] = set()
        """The calls, by role and time. One may load several tables."""
        self._found: dict[object, Finding] = {}
        self._remarks: dict[object, Finding] = {}
        """What is no error, such as that a checkpoint was only sampled. Each rule once for each call."""

    def look(self, launch: Launch) -> None:
        for kind, check in (("save", self._check_save), ("load", self._check_load)):
            events = launch.all(kind)
            done, self._looked[kind] = self._looked[kind], len(events)
            for event in events[done:]:
                if self._know_job(launch) and _key(event) not in self._found:
                    self._note(event, check(launch, event))

    def findings(self, launch: Launch) -> list[Finding]:
        """At the end. The script may have put files of its own into the last checkpoint since."""
        self._looked["save"] = len(launch.all("save"))  # one that a failure cut off is no second fault
        self.look(launch)
        last = launch.all("save")[-1:] if launch.ending and launch.ending.how == "finished" else []
        for event in (each for save in last for each in launch.all("save", path=save["path"])):
            if launch.seen(event["path"]).exists() and self._know_job(launch):
                self._note(event, self._check_save(launch, event))
        errors = list(self._found.values()) or [*_logged(launch), *self._warm_start(launch)]
        return [*errors, *self._remarks.values()]

    def _know_job(self, launch: Launch) -> bool:
        if not self._job:
            with contextlib.suppress(InputError):  # the verdict says why
                if (captured := capture(launch)) and captured.descriptors:
                    self._job = Job(captured.descriptors, captured.model)
                    read_bytes = sys.maxsize if launch.input.all_data else _LOADED_BYTES
                    self._judge = LoadJudge(self._job, lambda _: None, read_bytes)
        return self._job is not None

    def _note(self, event: Event, findings: list[Finding]) -> None:
        rule = rules.SAVE if event["kind"] == "save" else rules.LOAD
        for each in findings:
            if each.severity == "error":
                self._found.setdefault(_key(event), replace(each, rule=rule.id))
            elif each.rule != CHECKPOINT_UNCHECKED.id:  # a rehearsal's own saves are too young to show all
                self._remarks[_key(event), each.rule] = each

    def _check_load(self, launch: Launch, event: Event) -> list[Finding]:
        call = _call_of(launch, event)
        if (call["role"], call["time"]) in self._judged or (
            call["name"] == "init_server" and not call["path"]
        ):
            return []
        self._judged.add((call["role"], call["time"]))
        folder, name, tables = _folder(launch, event), call["name"], call.get("var_names")
        if name not in ("init_server", "load_inference_model"):
            name, tables = ("load_one_table", [event["table"]]) if "table" in event else ("load_model", None)
        trainers_folder = folder
        if event["shown"].startswith(REMOTE_PREFIXES):
            trainers_folder = replace(StoredPath.unresolved(launch.seen(event["cwd"])), shown=".")
        load = Load(
            name,
            event["shown"],
            int(event["mode"]),
            tables,
            launch.place(event["at"]),
            folder,
            trainers_folder,
        )
        assert self._judge
        # A rehearsal writes no record, so one that lies under its own save is of an earlier launch.
        return self._judge.judge(load, use_record=not launch.first("save", path=event["path"]))

    def _check_save(self, launch: Launch, event: Event) -> list[Finding]:
        if int(event["mode"]) not in RESUMABLE_SAVE_MODES:
            return []
        folder, shown, at = _folder(launch, event), event["shown"], launch.place(event["at"])
        if not os.path.isdir(folder.path):  # noqa: PTH112 (it never raises)
            message = f"The save to `{shown}` wrote nothing, and Paddle goes on."
            return [rules.SAVE.finding(message, at, fix="Check that this folder can be made and written.")]
        assert self._job
        tables = self._job.descriptors.tables
        written = [t for t in tables if t.kind in ("sparse", "dense") and event.get("table") in (None, t.id)]
        try:
            saved = SavedCheckpoint(folder)
            saved.record = None
            LoadCheck(saved, self._job, ReadLimit(READ_BYTES)).by_id(written)
            findings = saved.findings
        except CannotRunError as error:
            findings = list(error.findings)
        fault = f"What was saved in `{shown}` cannot be loaded."
        return [
            at_call(f, fault if f.severity == "error" else f"In `{shown}`:", folder, at) for f in findings
        ]

    def _warm_start(self, launch: Launch) -> Iterator[Finding]:
        """What only the roles together show."""
        server = launch.servers[0]
        call = launch.first("call", server, name="init_server")
        if not (call and call["path"] and launch.first("call", server, name="run_server")):
            return
        tables = self._job.descriptors.tables if self._know_job(launch) and self._job else []
        loads, at = launch.all("load", server), launch.place(call["at"])
        if not {event.get("table") for event in loads} & {t.id for t in tables if t.kind == "sparse"}:
            message = (
                f"The warm start from `{call['path']}` loads nothing: it is only for served sparse tables."
            )
            yield rules.LOAD.finding(message, at, fix="Load the model in the trainers, after `init_worker`.")
            return
        dense = {table.id for table in tables if table.kind == "dense"}
        if (
            call.get("var_names")
            or _loads_dense(launch, dense)
            or not _holds_dense(_folder(launch, loads[0]), dense)
        ):
            return
        message = (
            f"`init_server` loads only the sparse tables of `{call['path']}`, and no trainer loads its dense "
            "weights. Training goes on from untrained layers."
        )
        fix = f"Call `fleet.load_model({call['path']!r}, 0)` in the trainers, after `init_worker`."
        yield WARM_START_LOSES_DENSE.finding(message, at, fix=fix)


def _key(event: Event) -> tuple[str, str]:
    return event["kind"], str(event["at"])


def _call_of(launch: Launch, event: Event) -> Event:
    """The call of fleet's in which it happened, or the event itself if the script went round fleet."""
    calls, returns = (
        [each for each in launch.all(kind, event["role"]) if each["time"] <= event["time"]]
        for kind in ("call", "return")
    )
    return calls[-1] if len(calls) > len(returns) else {**event, "name": None}


def _folder(launch: Launch, event: Event) -> StoredPath:
    return replace(StoredPath.unresolved(launch.seen(event["path"])), shown=event["shown"].rstrip("/"))


def _loads_dense(launch: Launch, dense: set[int]) -> bool:
    """A script that fails first has not got to it."""
    loads = (event for role in launch.trainers for event in launch.all("load", role))
    return bool(
        any(event.get("table") in (None, *dense) for event in loads)
        or launch.first("call", name="load_inference_model")
        or any(launch.first("restore", role) for role in launch.trainers)
        or not any(launch.first("call", name=name) for name in _USES_THE_MODEL)
    )


def _holds_dense(folder: StoredPath, dense: set[int]) -> bool:
    """A folder of pretrained vectors has none to lose."""
    with contextlib.suppress(PsdescError):
        saved = SavedCheckpoint(folder)
        saved.record = None
        present = dense.intersection(saved.table_ids)
        parts = (part for table_id in present for part in saved.parts(table_id))
        return bool(dense and saved.tensor_names) or any(any(map(len, saved.blocks(part))) for part in parts)
    return False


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
