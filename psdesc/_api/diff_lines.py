"""The line of the user's behind each change of a project's job. Generated files are not on disk."""

import re
from collections.abc import Sequence
from dataclasses import replace

from psdesc._api.inputs import Generated, at_origin
from psdesc._base.findings import Finding, Location
from psdesc._descriptors.manifest import MANIFEST_FILE
from psdesc._project.jobs import ProjectJob

_SET_BY_THE_MODE = ("mode", "class_name", "device_worker_name")
_SET_BY_THE_PROGRAM = re.compile(
    r"(table_id|table_name|(embedx|emb|fea|table)_dim|table_num|(dims|downpour_table_param)\[\d+\]"
    r"|_(value|grad|variable|key)_name|\.slot_\w+|^losses)$"
)


def at_yaml_lines(findings: Sequence[Finding], job: ProjectJob, generated: Generated) -> list[Finding]:
    # A value that no line sets is traced to the line of the mode, which is behind it only if that changed.
    mode_changed = any(finding.field in _SET_BY_THE_MODE for finding in findings)
    fallback = None if mode_changed else generated._origins.get((MANIFEST_FILE, "mode"))
    places = (_line_behind(finding, job, generated, fallback) for finding in findings)
    return [
        replace(finding, file=at.file, line=at.line) for finding, at in zip(findings, places, strict=True)
    ]


def _line_behind(
    finding: Finding, job: ProjectJob, generated: Generated, fallback: Location | None
) -> Location:
    file, field = finding.file or "", finding.field or ""
    program = job.lines.get("program", job.at)
    if file not in generated.files:
        return program  # It is in the baseline alone.
    if file == MANIFEST_FILE and (key := "loss" if field == "losses" else field) in job.lines:
        return job.lines[key]
    if _SET_BY_THE_PROGRAM.search(field) and generated._origins.get((file, field)) in (None, fallback):
        return program
    origin = at_origin(finding, generated)
    if origin.file in generated.files:
        return job.at
    if fallback and (origin.file, origin.line) == fallback[:2]:
        return Location(str(job.strategy))
    return Location(origin.file, origin.line)
