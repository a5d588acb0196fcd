"""`rehearse`: run the user's own launch briefly, and judge it with what it handed to Paddle."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from psdesc._check.comparison.compare import compare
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
from psdesc._core.errors import InputError, cannot_run, reporting_paths
from psdesc._core.files import StrPath, real_path
from psdesc._core.findings import Finding, Location, Report
from psdesc._core.folders import one_writer, replace_files
from psdesc._core.registry import require_rules
from psdesc._generate.strategy.reader import Strategy, read_strategy
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.manifest import MANIFEST_FILE, write_folder, written_files
from psdesc._job.inputs import DescriptorSource, Generated, at_origin, load_descriptors
from psdesc._model.fingerprint import sources_file, sources_in_call_stacks
from psdesc._model.saved import CAPTURED_FOLDER, exported_files
from psdesc._processes.events import role_file
from psdesc._processes.interpreter import words_of
from psdesc._run.rehearsal.attempts import last_attempt
from psdesc._run.rehearsal.fleetrun import parse_launcher
from psdesc._run.rehearsal.launch import Launch, LaunchInput, OnPhase
from psdesc._run.rehearsal.production import MOST_REHEARSED, Production
from psdesc._run.rehearsal.report import Keep, as_verdict, report_of

_LOG_HEADER = "# psdesc rehearse: the output of "


@reporting_paths()
def rehearse(
    command: Sequence[StrPath],
    *,
    servers: int | None = None,
    trainers: int | None = None,
    out: StrPath | None = None,
    strategy: object = None,
    baseline: DescriptorSource | None = None,
    fail_on: FailOn = "any",
    ignore: Sequence[str] = (),
    paths: Mapping[str, StrPath] | None = None,
    logs: StrPath | None = None,
    rounds: int = DEFAULT_ROUNDS,
    all_data: bool = False,
    timeout: float | None = None,
    allow_unisolated: bool = False,
    cwd: StrPath = ".",
    on_progress: OnPhase | None = None,
) -> Report:
    """Run `command`, a list of words, once for each role on real Paddle, with its data and loops cut short.

    Or `command` runs a launcher, as `fleetrun --server_num 2 --trainer_num 2 train.py` does. That gives the
    roles their environment, and `servers` and `trainers` where those are left out. Otherwise they are 1.

    It has only loopback, and what it writes is thrown away. `out` gets the descriptors and the program that
    it handed to Paddle, even if it failed later, and `logs` what each role printed. Each setting of the
    `strategy` that did not reach Paddle is an error, and so are changes since the `baseline` at or above
    `fail_on`. Findings of the rules in `ignore` are dropped. `paths` maps prefixes of remote paths to local
    samples. A loop that trains runs for `rounds` rounds. The reader then runs over the files for a
    limited time, or with `all_data` to their end. `on_progress` is called with a role and its phase.

    A launch that fails gives findings: see `passed`, and `details["launch"]`. Raises `CannotRunError` where
    it could not be judged, as on a system that cannot isolate it, unless `allow_unisolated` is set.
    """
    require_choice("fail_on", fail_on, get_args(FailOn))
    require_rules(ignored := as_names(ignore))
    old = None if baseline is None else load_descriptors(baseline)
    folder = None if out is None else as_path("out", out)
    if folder:
        written_files(folder)  # refuses a manifest.json that is someone else's, before the run

    def keep(findings: Iterable[Finding]) -> list[Finding]:
        return [finding for finding in findings if finding.rule not in ignored]

    report = _run(
        _launch_input(command, cwd, servers, trainers, rounds, paths, allow_unisolated)._replace(
            all_data=bool(all_data)
        ),
        None if strategy is None else read_strategy(strategy),
        timeout_of(timeout),
        keep,
        None if logs is None else as_path("logs", logs),
        on_progress,
    )
    findings, details = list(report.findings), dict(report.details)
    if isinstance(report, Generated):
        if old:
            changes = compare(
                _comparable(old, report._descriptors),
                report._descriptors,
                fail_on,
                passwords=False,
                models=(None, report._model),
            )
            findings += [at_origin(finding, report) for finding in changes]
        if folder:
            details["written"] = _write(report, folder)
            details["summary"] += f" Wrote the descriptors and the program to {folder}."
    return as_verdict(Report(findings=tuple(keep(findings)), details=details))


def rehearse_job(
    launch: JobLaunch,
    servers: int | None,
    trainers: int | None,
    strategy: Path | None,
    *,
    keep: Keep,
) -> Generated:
    """`keep` drops the ignored findings. Raises `InputError` if the launch failed before any descriptor."""
    command, cwd, paths, rounds, timeout, allow_unisolated = launch
    small = [count and min(count, MOST_REHEARSED) for count in (servers, trainers)]
    given = _launch_input(command, cwd, small[0], small[1], rounds, paths, allow_unisolated, MOST_REHEARSED)
    production = Production(servers, trainers, timeout_of(timeout))
    report = _run(
        given,
        read_strategy(strategy) if strategy else None,
        production.timeout_s,
        keep,
        production=production,
    )
    if not isinstance(report, Generated):
        raise InputError(*as_verdict(report).findings)
    return replace(report, findings=as_verdict(Report(findings=tuple(keep(report.findings)))).findings)


def _launch_input(
    command: Sequence[StrPath],
    cwd: StrPath,
    servers: int | None,
    trainers: int | None,
    rounds: int,
    paths: Mapping[str, StrPath] | None,
    allow_unisolated: bool,
    most_roles: int | None = None,
) -> LaunchInput:
    words = words_of(command)
    require_whole("rounds", rounds, 1, 10_000)
    counts = {"servers": servers, "trainers": trainers}
    cluster = Cluster(**{name: count for name, count in counts.items() if count is not None})
    local = {prefix: real_path(as_path("paths", path)) for prefix, path in (paths or {}).items()}
    for path in (as_path("cwd", cwd), *local.values()):
        if not path.exists():
            raise cannot_run("There is no such file or folder.", Location(str(path)))
    given = LaunchInput(
        words,
        str(real_path(Path(cwd))),
        cluster.servers,
        cluster.trainers,
        rounds,
        {prefix: str(path) for prefix, path in local.items()},
        allow_unisolated,
        open_counts=tuple(name for name, count in counts.items() if count is None),
        most_roles=most_roles,
    )
    line = parse_launcher(words)
    return given.under(line) if line else given


def _run(
    given: LaunchInput,
    strategy: Strategy | None,
    timeout_s: float,
    keep: Keep,
    logs: Path | None = None,
    on_progress: OnPhase | None = None,
    production: Production | None = None,
) -> Report:
    """A `Generated`, if any descriptor was captured."""
    with last_attempt(given, timeout_s, on_progress) as (launch, checkpoints):
        report = report_of(launch, checkpoints, strategy, production, timeout_s, on_progress, keep)
        if logs:
            _keep_logs(launch, logs)
    return report


def _comparable(old: Descriptors, new: Descriptors) -> Descriptors:
    """What a launch did not get to hand over is no change."""
    return replace(
        old,
        server=new.server and old.server,
        worker=new.worker and old.worker,
        trainer_descs=old.trainer_descs if new.trainer_descs else (),
    )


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
    files = {}
    for role in launch.roles:
        text = f"{_LOG_HEADER}{role}\n{launch.without_logins(launch.log(role))}"
        files[role_file(folder, role, "log").name] = text.encode()
    with one_writer([folder]):
        replace_files(
            folder, files, owned=[file.name for file in folder.glob("*-*.log") if _is_our_log(file)]
        )


def _is_our_log(file: Path) -> bool:
    with contextlib.suppress(OSError), file.open("rb") as stream:
        return stream.read(len(_LOG_HEADER)) == _LOG_HEADER.encode()
    return False
