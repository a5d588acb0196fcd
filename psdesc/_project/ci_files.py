"""The files that check a project in CI: a GitHub workflow, a GitLab job and a Dockerfile."""

import contextlib
import json
import os
import shlex
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Literal

from psdesc._core import __version__
from psdesc._core.arguments import PROJECT_FILE
from psdesc._core.errors import cannot_run
from psdesc._core.findings import Location
from psdesc._core.templates import template_environment, templates_folder
from psdesc._processes.namespaces import OPEN_PORTS_VARIABLE

Kind = Literal["github-workflow.yml", "gitlab-ci.yml", "Dockerfile"]
"""The name of a template."""
INCLUDED_BY_GITLAB = ".gitlab/psdesc.yml"
"""Where the job goes in a repository that has a pipeline already."""
_FILES: dict[Kind, str] = {
    "github-workflow.yml": ".github/workflows/psdesc.yml",
    "gitlab-ci.yml": ".gitlab-ci.yml",
    "Dockerfile": "Dockerfile.psdesc",
}
_PYTHON = "3.11"
_PADDLE = ("paddlepaddle==2.6.2", "protobuf<7", "numpy<2", "setuptools")
"""The extra `paddle`, spelt out, since the user's source of psdesc may name other extras."""
_SOURCES = (
    "psdesc[smoke] @ git+https://github.com/YOUR_ORG/psdesc@COMMIT",
    f"./vendor/psdesc-{__version__}-py3-none-any.whl[smoke]",
)
_REFUSE_A_NAME = (
    'case "$PSDESC_REQUIREMENT" in */*) ;; '
    '*) echo "Set PSDESC_REQUIREMENT to the path or address of your copy of psdesc." >&2; exit 1 ;; esac'
)
_REQUIREMENTS = "requirements.txt"


def ci_files(kinds: Collection[Kind], root: Path, folder: PurePosixPath) -> dict[str, str]:
    """By their paths from the repository's `root`, for the project in `folder` below it."""
    if kinds and (not str(folder).isprintable() or "${{" in str(folder)):
        message = "CI files cannot name this folder: it has a control character or `${{` in its name."
        raise cannot_run(message, Location(str(root / folder)), fix="Rename it.")
    pages = template_environment(
        templates_folder() / "init", autoescape=False, shell=shlex.quote, json=json.dumps
    )
    files = {}
    for kind in kinds:
        text = pages.get_template(f"{kind}.j2").render(
            file=_FILES[kind],
            project=str(folder / PROJECT_FILE),
            python=_PYTHON,
            sources=_SOURCES,
            install=_install_commands(root, folder),
            open_ports=OPEN_PORTS_VARIABLE,
        )
        has_pipeline = kind == "gitlab-ci.yml" and _is_another(root / _FILES[kind], text)
        files[INCLUDED_BY_GITLAB if has_pipeline else _FILES[kind]] = text
    return files


def _install_commands(root: Path, folder: PurePosixPath) -> list[str]:
    """The user's own requirements come last, so that their pins win."""
    places = (folder / _REQUIREMENTS, PurePosixPath(_REQUIREMENTS))
    own = shlex.quote(f"./{next((each for each in places if (root / each).exists()), places[0])}")
    return [
        _REFUSE_A_NAME,
        f'python -m pip install "$PSDESC_REQUIREMENT" {shlex.join(_PADDLE)}',
        f"if [ -f {own} ]; then python -m pip install -r {own}; fi",
    ]


def _is_another(file: Path, text: str) -> bool:
    """Whether `file` exists, and does not start as `text` does."""
    with contextlib.suppress(OSError):
        return not file.read_bytes().startswith(text.splitlines()[0].encode())
    return os.path.lexists(file)
