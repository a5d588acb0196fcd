"""`rehearse`: run the user's own launch briefly, and judge it with what it handed to Paddle."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, get_args

from psdesc._check.comparison.compare import compare
from psdesc._check.validation.checks import check_descriptors
from psdesc._check.validation.rules import GEO_SCOPES
from psdesc._core.arguments import (
    DEFAULT_ROUNDS,
    Cluster,
    FailOn,
    JobLaunch,
    as_names,
    as_path,
    require_choice,
    require_whole,
    timeout_of,
)
from psdesc._core.errors import CannotRunError, InputError, cannot_run, reporting_paths
from psdesc._core.files import StrPath, real_path
from psdesc._core.findings import Finding, Location, Report, has_error
from psdesc._core.folders import one_writer, replace_files
from psdesc._core.logins import without_logins
from psdesc._core.registry import require_rules
from psdesc._core.rules import CANNOT_RUN
from psdesc._core.wording import counted
from psdesc._generate.emit.folder import emit
from psdesc._generate.generate import one_per_cause, plan_for
from psdesc._generate.strategy.reader import Strategy, read_strategy
from psdesc._guest.live import Snapshot
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.manifest import MANIFEST_FILE, write_folder, written_files
from psdesc._job.inputs import DescriptorSource, Generated, at_origin, load_descriptors
from psdesc._model.fingerprint import sources_file, sources_in_call_stacks
from psdesc._model.live import LIVE_FILE
from psdesc._model.saved import CAPTURED_FOLDER, exported_files
from psdesc._run.rehearsal.capture import Capture, capture
from psdesc._run.rehearsal.checkpoints import CheckpointWatch
from psdesc._run.rehearsal.launch import Launch, LaunchInput, OnPhase, launched
from psdesc._run.rehearsal.settings import settings_not_passed
from psdesc._run.rehearsal.training import losses_of
from psdesc._run.rehearsal.verdict import launch_findings

_MORE_ROUNDS = 12
_MOST_PROCESSES = 64
_RACES = 4
_FROM_A_SKIPPED_ROUND = ("LookupError", "FileNotFoundError", "NameError", "AssertionError")
_LOG_HEADER = "# psdesc rehearse: the output of "


@reporting_paths()
def rehearse(
    command: Sequence[StrPath],
    *,
    servers: int = 1,
    trainers: int = 1,
    out: StrPath | None = None,
    strategy: object = None,
    baseline: DescriptorSource | None = None,
    fail_on: FailOn = "any",
    ignore: Sequence[str] = (),
    paths: Mapping[str, StrPath] | None = None,
    logs: StrPath | None = None,
    rounds: int = DEFAULT_ROUNDS,
    timeout: float | None = None,
    allow_unisolated: bool = False,
    cwd: StrPath = ".",
    on_progress: OnPhase | None = None,
) -> Report:
    """Run `command`, a list of words, once for each role on real Paddle, with its data and loops cut short.

    It has only loopback, and what it writes is thrown away. `out` gets the descriptors and the program that
    it handed to Paddle, even if it failed later, and `logs` what each role printed. Each setting of the
    `strategy` that did not reach Paddle is an error, and so are changes since the `baseline` at or above
    `fail_on`. Findings of the rules in `ignore` are dropped. `paths` maps prefixes of remote paths to local
    samples. A loop that trains runs for `rounds` rounds. `on_progress` is called with a role and its phase.

    A launch that fails gives findings: see `passed`, and `details["launch"]`. Raises `CannotRunError` where
    it could not be judged, as on a system that cannot isolate it, unless `allow_unisolated` is set.
    """
    require_choice("fail_on", fail_on, get_args(FailOn))
    require_rules(ignored := as_names(ignore))
    old = None if baseline is None else load_descriptors(baseline)
    folder = None if out is None else as_path("out", out)
    if folder:
        written_files(folder)  # refuses a manifest.json that is someone else's, before the run
    rehearsal = Rehearsal(
        _launch_input(
            command, cwd, Cluster(servers=servers, trainers=trainers), rounds, paths, allow_unisolated
        ),
        None if strategy is None else read_strategy(strategy),
        timeout_of(timeout),
        None if logs is None else as_path("logs", logs),
        on_progress,
    )
    report = rehearsal.run()
    findings, details = list(report.findings), dict(report.details)
    if isinstance(report, Generated):
        if old:
            changes = compare(
                _comparable(old, report._descriptors), report._descriptors, fail_on, passwords=False
            )
            findings += [at_origin(finding, report) for finding in changes]
        if folder:
            details["written"] = _write(report, folder)
            details["summary"] += f" Wrote the descriptors and the program to {folder}."
    return _judged(Report(findings=tuple(f for f in findings if f.rule not in ignored), details=details))


def rehearse_job(
    launch: JobLaunch,
    cluster: Cluster,
    strategy: Path | None,
    *,
    keep: Callable[[Iterable[Finding]], list[Finding]],
) -> Generated:
    """`keep` drops the ignored findings. Raises `InputError` if the launch failed before any descriptor."""
    command, cwd, paths, rounds, timeout, allow_unisolated = launch
    given = _launch_input(command, cwd, cluster, rounds, paths, allow_unisolated)
    report = Rehearsal(given, read_strategy(strategy) if strategy else None, timeout_of(timeout)).run()
    if not isinstance(report, Generated):
        raise InputError(*_judged(report).findings)
    return replace(report, findings=_judged(Report(findings=tuple(keep(report.findings)))).findings)


def _launch_input(
    command: Sequence[StrPath],
    cwd: StrPath,
    cluster: Cluster,
    rounds: int,
    paths: Mapping[str, StrPath] | None,
    allow_unisolated: bool,
) -> LaunchInput:
    words = [] if isinstance(command, str) or not isinstance(command, Sequence) else list(command)
    if not words or not all(isinstance(word, str | os.PathLike) and "\0" not in str(word) for word in words):
        raise cannot_run("The command is a list of words, such as `['python', 'train.py']`.")
    require_whole("rounds", rounds, 1, 10_000)
    if cluster.heter_trainers or cluster.servers + cluster.trainers > _MOST_PROCESSES:
        message = f"A rehearsal runs up to {_MOST_PROCESSES} servers and trainers, and no heter trainer."
        raise cannot_run(message, fix="Rehearse on a smaller cluster.")
    local = {prefix: real_path(as_path("paths", path)) for prefix, path in (paths or {}).items()}
    for path in (as_path("cwd", cwd), *local.values()):
        if not path.exists():
            raise cannot_run("There is no such file or folder.", Location(str(path)))
    return LaunchInput(
        [os.fspath(word) for word in words],
        str(real_path(Path(cwd))),
        cluster.servers,
        cluster.trainers,
        rounds,
        {prefix: str(path) for prefix, path in local.items()},
        allow_unisolated,
    )


def _judged(report: Report) -> Report:
    """Raises `CannotRunError` if the launch could not be judged, and nothing is known to be wrong with it."""
    unjudged = [finding for finding in report.findings if finding.rule == CANNOT_RUN.id]
    others = [finding for finding in report.findings if finding not in unjudged]
    if unjudged and not has_error(others):
        raise CannotRunError(*report.findings)
    cut_off = (replace(finding, severity="warning") for finding in unjudged)
    return replace(report, findings=(*others, *cut_off))


@dataclass(frozen=True)
class Rehearsal:
    given: LaunchInput
    strategy: Strategy | None
    timeout_s: float
    logs: Path | None = None
    on_progress: OnPhase | None = None

    def run(self) -> Report:
        """A `Generated`, if any descriptor was captured."""
        given, deadline = self.given, time.monotonic() + self.timeout_s
        for races_left in reversed(range(_RACES)):
            checkpoints = CheckpointWatch()
            with launched(given, deadline, checkpoints.look, self.on_progress) as launch:
                if races_left and (again := _another_try(launch)):
                    given = again
                    continue
                report = self._judge(launch, checkpoints)
                if self.logs:
                    _keep_logs(launch, self.logs)
                break
        return replace(report, findings=tuple(dict.fromkeys(report.findings)))

    def _judge(self, launch: Launch, checkpoints: CheckpointWatch) -> Report:
        try:
            captured, findings = capture(launch), []
        except InputError as error:
            captured, findings = None, list(error.findings)
        own = launch_findings(launch, captured, checkpoints.findings(launch) if captured else [])
        report = self._of_the_descriptors(launch, captured) if captured else Report()
        if captured and self.strategy:
            findings += settings_not_passed(self.strategy, launch, captured)
        order = ("error", "warning", "note")
        findings = sorted((*own, *findings, *report.findings), key=lambda f: order.index(f.severity))
        return replace(report, findings=tuple(findings), details=_details(launch))

    def _of_the_descriptors(self, launch: Launch, captured: Capture) -> Report:
        """Only a plan knows what Paddle's generator dropped, and which line is behind a field."""
        job, minimize = captured.job, launch.place(captured.at)
        written = _written_lines(self.strategy)

        def placed(at: Location) -> Location:
            return at if at.file and at.file != LIVE_FILE else written.get(at.field, minimize)

        origins: dict[tuple[str, str], Location] = {}
        try:
            plan = plan_for(captured.model, job.settings(), target=job.target, **asdict(job.cluster))
            origins, planned = emit(plan).origins, plan.request.findings
        except InputError as error:
            planned = list(error.findings)
        planned = [_at(f, placed(Location(f.file, f.line, f.field))) for f in planned]
        if not (descriptors := captured.descriptors) or not descriptors.manifest:
            return Report(findings=tuple(planned))
        files = {document.file: (document.text or "").encode() for document in descriptors.documents}
        files[MANIFEST_FILE] = descriptors.manifest.to_text().encode()
        generated = Generated(
            files=files,
            _descriptors=descriptors,
            _model=captured.model,
            _origins={(name, ""): minimize for name in files}
            | {key: placed(at) for key, at in origins.items() if key != (MANIFEST_FILE, "mode")},
        )
        found = check_descriptors(descriptors, captured.model)
        # The launch itself shows which scopes the script uses.
        checked = (at_origin(f, generated) for f in found if f.rule != GEO_SCOPES.id)
        moved = [_at(f, minimize) if f.file == LIVE_FILE else f for f in checked]
        return replace(generated, findings=one_per_cause(planned, moved))


def _at(finding: Finding, at: Location) -> Finding:
    return replace(finding, file=at.file, line=at.line)


def _written_lines(strategy: Strategy | None) -> dict[str | None, Location]:
    sections = (strategy.values, *strategy.tables.values()) if strategy else ()
    return {setting.at.field: setting.at for section in sections for setting in section.settings.values()}


def _another_try(launch: Launch) -> LaunchInput | None:
    """Where the ending may be the rehearsal's own doing."""
    given, how = launch.input, launch.ending.how if launch.ending else None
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


def _comparable(old: Descriptors, new: Descriptors) -> Descriptors:
    """What a launch did not get to hand over is no change."""
    return replace(
        old,
        server=new.server and old.server,
        worker=new.worker and old.worker,
        trainer_descs=old.trainer_descs if new.trainer_descs else (),
    )


def _details(launch: Launch) -> dict[str, Any]:
    paddle, losses, given = launch.first("paddle"), losses_of(launch), launch.input

    def paths(kind: str, key: str) -> list[str]:
        return list(dict.fromkeys(event[key] for event in launch.all(kind)))

    datasets = {(str(e["at"]), e["count"]): e for e in launch.all("files")}.values()
    facts = {
        "paddle": paddle and paddle["version"],
        "calls": {
            role: [name for name, _ in groupby(event["name"] for event in launch.all("call", role))]
            for role in given.roles
        },
        "datasets": [{"files": e["count"], "sample": e["sample"]} for e in datasets],
        "losses": losses,
        "saves": paths("save", "shown"),
        "loads": paths("load", "shown"),
        "remote": paths("remote", "path"),
    }
    summary = f"Launched {counted(given.servers, 'server')} and {counted(given.trainers, 'trainer')}"
    summary += f" on Paddle {facts['paddle']}" if paddle else ""
    if losses:
        summary += (
            f"; the loss went from {losses[0]:.4g} to {losses[-1]:.4g} in {counted(len(losses), 'batch')}"
        )
    return {"summary": f"{summary}.", "launch": facts}


def _write(generated: Generated, folder: Path) -> list[str]:
    inner = folder / CAPTURED_FOLDER
    program = exported_files(generated._model, inner)
    program |= sources_file(sources_in_call_stacks(generated._model), inner)
    files = {**generated.files, **{f"{CAPTURED_FOLDER}/{name}": data for name, data in program.items()}}
    assert generated._descriptors.manifest
    manifest = generated._descriptors.manifest._replace(files=tuple(sorted(files.keys() - {MANIFEST_FILE})))
    write_folder(folder, files | {MANIFEST_FILE: manifest.to_text().encode()})
    return [str(folder / name) for name in files]


def _keep_logs(launch: Launch, folder: Path) -> None:
    files = {
        f"{role.replace(' ', '-')}.log": f"{_LOG_HEADER}{role}\n{without_logins(launch.log(role))}".encode()
        for role in launch.input.roles
    }
    with one_writer([folder]):
        replace_files(
            folder, files, owned=[file.name for file in folder.glob("*-*.log") if _is_our_log(file)]
        )


def _is_our_log(file: Path) -> bool:
    with contextlib.suppress(OSError), file.open("rb") as stream:
        return stream.read(len(_LOG_HEADER)) == _LOG_HEADER.encode()
    return False
