"""The shell steps of the CI files that `init` writes, as scripts. No CI server and no Docker takes part."""

import json
import re
import shlex
from typing import NamedTuple

import yaml


class Steps(NamedTuple):
    install: str
    check: str
    environment: dict[str, str]


def github(root):
    """Of a pull request on a self-hosted runner. `$BASE` and `$GITHUB_STEP_SUMMARY` are the caller's."""
    job = yaml.safe_load((root / ".github/workflows/psdesc.yml").read_text())["jobs"]["check"]
    install, check, summary = (
        step["run"] for step in job["steps"] if "run" in step and "github-hosted" not in step.get("if", "")
    )
    return Steps(install, f"status=0; {check.strip()} || status=$?\n{summary}\nexit $status", job["env"])


def gitlab(root):
    job = yaml.safe_load((root / ".gitlab-ci.yml").read_text())["psdesc"]
    return Steps("\n".join(job["before_script"]), "\n".join(job["script"]), job["variables"])


def docker(root):
    """Without the step that installs Debian's packages."""
    text = (root / "Dockerfile.psdesc").read_text().replace("\\\n", "")
    (install,) = re.findall(r"^RUN --mount=\S+ +(.*)", text, re.MULTILINE)
    (command,) = re.findall(r"^CMD (.*)", text, re.MULTILINE)
    settings = " ".join(re.findall(r"^ENV (.*)", text, re.MULTILINE)).split()
    return Steps(install, shlex.join(json.loads(command)), dict(each.split("=") for each in settings))
