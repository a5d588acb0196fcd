"""The keys of the project file, and finding and reading it."""

import os
import re
import shlex
from pathlib import Path
from typing import Any, get_args

from psdesc._core.arguments import DEFAULT_ROUNDS, PROJECT_FILE, Cluster, JobLaunch, PaddleRecTrainer, as_path
from psdesc._core.errors import InputError, cannot_run
from psdesc._core.files import StrPath, unreadable
from psdesc._core.findings import Finding, Location
from psdesc._core.limits import CLUSTER_ROLES
from psdesc._core.rules import WRONG_VALUE
from psdesc._core.schema.messages import TARGETS
from psdesc._core.settings import Key, Section, Setting, Values
from psdesc._core.wording import suggest
from psdesc._core.yaml_tree import YamlNode, read_yaml
from psdesc._project.jobs import Ignore, Project, ProjectJob

FORMAT_VERSION = 1
_COUNT = range(1, CLUSTER_ROLES + 1)
_IN_PRODUCTION = "As in production. By default those of a launcher in `command`, or else 1."

JOB_KEYS = Section(
    {
        "program": Key(
            "string", "A folder with main.pb, a ProgramDesc file, model.py:build or a PaddleRec folder."
        ),
        "command": Key(
            "string", "In place of a program: what each role runs, in this file's folder.", many=True
        ),
        "strategy": Key("string", "The strategy YAML. With a `command`, its settings must reach Paddle."),
        "baseline": Key(
            "string", "The folder of the accepted job; by default the job's name in `baselines`."
        ),
        "servers": Key("integer", _IN_PRODUCTION, bounds=_COUNT),
        "trainers": Key("integer", _IN_PRODUCTION, bounds=_COUNT),
        "heter_trainers": Key("integer", "0 by default.", bounds=range(CLUSTER_ROLES + 1)),
        "loss": Key(
            "string",
            "NAME, or INDEX:NAME with several programs; needed where the program does not show it.",
            many=True,
        ),
        "slots": Key("string", "The feeds, in the data's order.", many=True),
        "data": Key("string", "A file or folder of MultiSlot text, to validate and to smoke-train on."),
        "target": Key("string", "The Paddle release to write for; 2.6 by default.", choices=TARGETS),
        "as_written": Key("boolean", "Write what the strategy asks for, even where Paddle would not."),
        "paddlerec_trainer": Key(
            "string", "The trainer of PaddleRec's that launches the job.", choices=get_args(PaddleRecTrainer)
        ),
        "smoke": Key("boolean", "False leaves the job out of smoke runs."),
        "map": Key("string", "With a `command`: PREFIX=LOCAL, a local sample for a remote path.", many=True),
        "rounds": Key("integer", "With a `command`: as `rehearse --rounds`.", bounds=range(1, 10_001)),
        "timeout": Key("number", "With a `command`: as `rehearse --timeout`."),
        "allow_unisolated": Key("boolean", "With a `command`: as `rehearse --allow-unisolated`."),
        "ignore": Key(
            "string", "Rules to ignore: RULE for the whole job, or RULE:TABLE for one table.", many=True
        ),
    },
    "One program with one strategy, or one command, on one cluster. Paths are relative to this file.",
)
PROJECT_KEYS = Section(
    {
        "format_version": Key(
            "integer", f"The version of this file's format: {FORMAT_VERSION}.", bounds=range(1, 2**31)
        ),
        "baselines": Key("string", "The folder of baselines; `baselines` by default."),
        "defaults": Section(JOB_KEYS.keys, "Keys that every job has unless it sets them itself."),
        "jobs": Section({}, "The jobs, by name.", named=JOB_KEYS),
    },
    "A psdesc project.",
)


_COUNTS = ("servers", "trainers", "heter_trainers")
_OF_A_COMMAND = ("command", "map", "rounds", "timeout", "allow_unisolated")
_OF_A_PROGRAM = ("program", "loss", "slots", "data", "target", "as_written", "paddlerec_trainer")
JOB_NAME = re.compile(r"\w[\w.-]*")
"""It names a folder."""


def find_project(path: StrPath | None) -> Path:
    if path is not None:
        path = as_path("project", path)
        return path / PROJECT_FILE if path.is_dir() else path
    for depth in range(len(Path.cwd().parts)):
        if (candidate := Path(*[os.pardir] * depth, PROJECT_FILE)).is_file():
            return candidate
    fix = "Run `psdesc init`, or name the files to work on: see `--help`."
    raise cannot_run(f"There is no {PROJECT_FILE} here or in a folder above.", fix=fix)


def read_project(file: Path) -> Project:
    """Raises `InputError` with every mistake in the file."""
    root = read_yaml(file)
    if "runner" in root.content and "jobs" not in root.content:
        raise unreadable(file, "This is a strategy, where a project file was expected.")
    values = Values(root, PROJECT_KEYS, Location(str(file)))
    if (version := values.get("format_version", FORMAT_VERSION)).value > FORMAT_VERSION:
        message = f"The file has format version {version.value}; this psdesc reads {FORMAT_VERSION}."
        raise cannot_run(message, version.at, fix="Upgrade psdesc.")
    sections = values.named.get("jobs", {})
    mistakes = list(values.mistakes)
    for key in (*values.unknown, *(key for section in sections.values() for key in section.unknown)):
        if not (key.section is PROJECT_KEYS and _holds_anchors(key.name, root)):
            fix = suggest(key.name, key.section.keys)
            mistakes.append(WRONG_VALUE.finding(f"There is no key `{key.name}` here.", key.at, fix=fix))
    for each in (values, *sections.values()):
        for path in sorted(path for path in each.nulls if path.rpartition(".")[2] in _COUNTS):
            at = each.where(path)._replace(line=each.written[path][0].line)
            fix = "Give the number that the job runs on in production."
            mistakes.append(WRONG_VALUE.finding(f"`{at.field}` is left empty.", at, fix=fix))
    if not sections and not mistakes:
        fix = "Add one under `jobs`, with a `command`, or with a `program` and a `strategy`."
        mistakes.append(WRONG_VALUE.finding("The project has no jobs.", values.where("jobs"), fix=fix))
    if mistakes:
        raise InputError(*dict.fromkeys(mistakes))
    baselines = _resolve(file, values.value("baselines", "baselines"))
    defaults = {
        k.removeprefix("defaults."): v for k, v in values.settings.items() if k.startswith("defaults.")
    }
    jobs = [
        _job(name, _with_defaults(job.settings, defaults, mistakes), job.at, file, baselines, mistakes)
        for name, job in sections.items()
    ]
    owners: dict[str, ProjectJob] = {}
    for job in jobs:
        if (owner := owners.setdefault(os.path.normpath(job.baseline).lower(), job)) is not job:
            message = f"The jobs `{owner.name}` and `{job.name}` share the baseline folder {job.baseline}."
            mistakes.append(WRONG_VALUE.finding(message, job.at, fix="Give each its own."))
    if mistakes:
        raise InputError(*mistakes)
    return Project(file=file, jobs=tuple(jobs), baselines=baselines)


def _with_defaults(
    own: dict[str, Setting], defaults: dict[str, Setting], mistakes: list[Finding]
) -> dict[str, Setting]:
    """A job has either a command or a program, and takes no default of the other kind."""
    launched = "command" in own or ("command" in defaults and "program" not in own)
    unused, reason = (_OF_A_PROGRAM, "with") if launched else (_OF_A_COMMAND, "without")
    for key in (key for key in unused if key in own):
        message = f"`{key}` has no effect in a job {reason} a `command`."
        mistakes.append(WRONG_VALUE.finding(message, own[key].at, fix="Remove it."))
    return {key: setting for key, setting in (defaults | own).items() if key not in unused}


def _launch(given: dict[str, Setting], file: Path, mistakes: list[Finding]) -> JobLaunch:
    def value(key: str, default: Any) -> Any:
        return given[key].value if key in given else default

    words, pairs = given["command"].value, [entry.partition("=") for entry in value("map", ())]
    try:
        words = shlex.split(words[0]) if len(words) == 1 else words
    except ValueError as error:
        mistakes.append(WRONG_VALUE.finding(f"The command cannot be split: {error}.", given["command"].at))
    if not all(map(all, pairs)):
        mistakes.append(WRONG_VALUE.finding("Each entry of `map` is PREFIX=LOCAL.", given["map"].at))
    return JobLaunch(
        words,
        file.parent,
        {prefix: _resolve(file, local) for prefix, _, local in pairs},
        value("rounds", DEFAULT_ROUNDS),
        value("timeout", None),
        value("allow_unisolated", False),
    )


def _holds_anchors(name: str, root: YamlNode) -> bool:
    """A top-level key may exist only for that. `.base` is spread into a key with no name."""
    return not name or name.startswith(("x-", "_")) or root.content[name].holds_used_anchor


def _resolve(file: Path, path: str) -> Path:
    """Backslashes, as Windows users write them, separate folders everywhere."""
    return file.parent / os.path.expanduser(path.strip().replace("\\", "/"))  # noqa: PTH111 (it never raises)


def _job(
    name: str, given: dict[str, Setting], at: Location, file: Path, baselines: Path, mistakes: list[Finding]
) -> ProjectJob:
    def value(key: str, default: Any = None) -> Any:
        return given[key].value if key in given else default

    if not JOB_NAME.fullmatch(name):
        message = (
            f"The job name `{name}` also names a folder, so it can hold only letters, digits, "
            "`_`, `-` and `.`."
        )
        mistakes.append(WRONG_VALUE.finding(message, at))
    for key in () if "command" in given else ("program", "strategy"):
        if not value(key):
            mistakes.append(
                WRONG_VALUE.finding(f"The job `{name}` has no `{key}`.", at, fix=f"Add `{key}: PATH`.")
            )
    entries = (entry.partition(":") for entry in value("ignore", ()))
    return ProjectJob(
        name=name,
        program=str(_resolve(file, value("program"))) if value("program") else "",
        strategy=_resolve(file, value("strategy")) if value("strategy") else None,
        launch=_launch(given, file, mistakes) if "command" in given else None,
        baseline=_resolve(file, value("baseline")) if value("baseline") else baselines / name,
        cluster=Cluster(
            servers=value("servers", 1),
            trainers=value("trainers", 1),
            heter_trainers=value("heter_trainers", 0),
        ),
        losses=tuple(value("loss", ())),
        slots=tuple(
            slot for entry in value("slots", ()) for part in entry.split(",") if (slot := part.strip())
        ),
        target=value("target", "2.6"),
        as_written=value("as_written", False),
        ignore=tuple(
            Ignore(rule.strip(), table.strip() or None, given["ignore"].at) for rule, _, table in entries
        ),
        paddlerec_trainer=value("paddlerec_trainer"),
        smoke=value("smoke", True),
        data=_resolve(file, value("data")) if value("data") else None,
        at=at,
        lines={key: setting.at for key, setting in given.items()},
    )
