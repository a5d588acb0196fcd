"""`init`: the files of a new project."""

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path, PurePosixPath
from typing import get_args

from psdesc._core.arguments import (
    PROJECT_FILE,
    Cluster,
    FileKind,
    as_names,
    as_path,
    require_choice,
    require_unset,
)
from psdesc._core.catalog.tables import Dialect, Mode
from psdesc._core.errors import cannot_run, reporting_paths
from psdesc._core.files import StrPath, real_path
from psdesc._core.findings import Finding, Location, Report
from psdesc._core.folders import replace_files
from psdesc._core.repository import repository_root
from psdesc._core.templates import template_environment, templates_folder
from psdesc._generate.generate import generate_from, plan_for
from psdesc._project.ci_files import INCLUDED_BY_GITLAB, Kind, ci_files
from psdesc._project.reader import FORMAT_VERSION
from psdesc._project.schema import schema_text

_MODEL_FILE, _STRATEGY_FILE = "model.py", "strategy.yaml"


@reporting_paths()
def init(
    folder: StrPath = ".",
    *,
    dialect: Dialect | None = None,
    mode: Mode | None = None,
    program: StrPath | None = None,
    strategy: StrPath | None = None,
    loss: str | Sequence[str] | None = None,
    slots: Sequence[str] | None = None,
    servers: int = 2,
    trainers: int = 2,
    heter_trainers: int | None = None,
    github_workflow: bool = False,
    gitlab_ci: bool = False,
    dockerfile: bool = False,
    command: Sequence[str] = (),
) -> Report:
    """Start a project in `folder`, with an example model, or around a `program` or a launch `command`.

    Without a `strategy` to adopt, one is written for the `dialect` and `mode`: by default one-PS and async.
    `github_workflow`, `gitlab_ci` and `dockerfile` add those files at the root of the git repository, also to
    a project that exists. `details["written"]` names the files, as seen from `folder`. Nothing is
    overwritten: if one of them exists, this raises `CannotRunError`.
    """
    losses, feeds = as_names(loss), as_names(slots)
    if strategy:
        require_unset("with a `strategy`, which sets it", dialect=dialect, mode=mode)
    if command := as_names(command):
        of_a_program = {"program": program, "loss": losses, "slots": feeds, "dialect": dialect, "mode": mode}
        require_unset("with a `command`", heter_trainers=heter_trainers, **of_a_program)
    elif not program:
        require_unset("without a `program`", strategy=strategy, loss=losses, slots=feeds)
    dialect, mode = dialect or "one_ps", mode or "async"
    require_choice("dialect", dialect, get_args(Dialect))
    require_choice("mode", mode, get_args(Mode))
    if dialect == "pslib" and mode != "async":
        raise cannot_run("The PSLib dialect has only async mode.")
    if heter_trainers is None:
        heter_trainers = 1 if mode == "heter" else 0
    cluster = Cluster(servers=servers, trainers=trainers, heter_trainers=heter_trainers)
    folder = as_path("folder", folder)
    program = _as_text("program", program)
    strategy = _as_text("strategy", strategy)
    asked: dict[Kind, bool] = {
        "github-workflow.yml": github_workflow,
        "gitlab-ci.yml": gitlab_ci,
        "Dockerfile": dockerfile,
    }
    for_ci = [kind for kind, wanted in asked.items() if wanted]
    if for_ci and os.path.lexists(folder / PROJECT_FILE):
        return _write(folder, {}, for_ci)

    templates, files = templates_folder() / "init", {}
    pages = template_environment(templates, autoescape=False, yaml=_as_yaml)
    findings: tuple[Finding, ...] = ()
    if program and strategy:
        plan = plan_for(program, strategy, loss=losses, slots=feeds, **asdict(cluster))
        findings = generate_from(plan, plan.request.model).findings
    if not program and not command:
        files[_MODEL_FILE] = (templates / _MODEL_FILE).read_text("utf-8")
    elif program and not os.path.lexists(re.sub(r"(?<=\.py):\w+$", "", program)):
        raise cannot_run("There is no such program.", Location(program))
    if not strategy and not command:
        files[_STRATEGY_FILE] = pages.get_template("strategy.yaml.j2").render(dialect=dialect, mode=mode)
    sources = {"program": f"{_MODEL_FILE}:build", "strategy": _STRATEGY_FILE}
    job = {
        **({"command": shlex.join(command) if command[1:] else command[0]} if command else sources),
        **{key: _seen_from(folder, x) for key, x in (("program", program), ("strategy", strategy)) if x},
        **{role: count for role, count in asdict(cluster).items() if count},
        **{key: list(names) for key, names in (("loss", losses), ("slots", feeds)) if names},
    }
    files[PROJECT_FILE] = pages.get_template("psdesc.yaml.j2").render(version=FORMAT_VERSION, job=job)
    schemas = {f".psdesc/{kind}.schema.json": schema_text(kind) for kind in get_args(FileKind)}
    files |= {name: text for name, text in schemas.items() if not os.path.lexists(folder / name)}
    return replace(_write(folder, files, for_ci), findings=findings)


def _as_text(name: str, path: StrPath | None) -> str:
    """The project file has to name it, so it cannot be a live object."""
    return str(as_path(name, path)) if path else ""


def _as_yaml(value: object) -> str:
    """JSON is YAML, so only what could be misread gets quotes."""
    plain = isinstance(value, str) and re.fullmatch(r"[\w./-]+(:\w+)?", value) and value.lower() != "null"
    return str(value) if plain else json.dumps(value, ensure_ascii=False)


def _seen_from(folder: Path, path: str) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()


def _write(folder: Path, project: Mapping[str, str], for_ci: Sequence[Kind]) -> Report:
    """All or nothing. CI servers look for their files at the repository's root."""
    real = real_path(folder)
    root = repository_root(real) if for_ci else real
    inner = PurePosixPath(real.relative_to(root).as_posix())
    at_root = ci_files(for_ci, root, inner)
    places = {name: folder / name for name in project}
    places |= {_seen_from(real, str(root / name)): root / name for name in at_root}
    for name in sorted(places, key=lambda name: name != PROJECT_FILE):
        if os.path.lexists(places[name]):
            fix = "Edit it instead."
            if name in (_MODEL_FILE, _STRATEGY_FILE):
                fix = "Adopt your own files with `--program` and `--strategy`, or use an empty folder."
            message = "This file exists, and `init` overwrites nothing."
            raise cannot_run(message, Location(str(folder / name)), fix=fix)
    files = {str(inner / name): text for name, text in project.items()} | at_root
    replace_files(folder if root == real else root, {name: text.encode() for name, text in files.items()})
    summary = [f"Wrote {', '.join(places)}."]
    if project:
        summary.append("Next: `psdesc accept`, then `psdesc check`.")
    if INCLUDED_BY_GITLAB in at_root:
        summary.append(f"Add `{INCLUDED_BY_GITLAB}` to `include` in your .gitlab-ci.yml.")
    if for_ci:
        summary.append("CI installs psdesc from PSDESC_REQUIREMENT: the comments say how to set it.")
    else:
        summary.append("For CI: `psdesc init --github-workflow`, `--gitlab-ci` or `--dockerfile`.")
    return Report(details={"summary": " ".join(summary), "written": list(places)})
