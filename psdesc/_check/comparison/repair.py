"""The `migrate` command that goes with a change that breaks checkpoints."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from psdesc._check.comparison.changes import UNDO
from psdesc._check.comparison.matching import match
from psdesc._check.comparison.rules import BREAKS_CHECKPOINT
from psdesc._core.findings import Finding
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.job import Job
from psdesc._model.wiring import unpacked_dataflow


class Side(NamedTuple):
    descriptors: Descriptors
    folder: str
    program: str | None
    """None where it is not known, and empty where the folder holds it."""


def repair_command(
    old: Side, new: Side, findings: Sequence[Finding], servers: int | None = None
) -> str | None:
    """What the user must fill in is in capitals. None if nothing breaks, or `migrate` cannot help."""
    tables = [Job(side.descriptors).tables for side in (old, new)]
    known = all(t.dialect == "one_ps" and t.kind and not t.on_disk for side in tables for t in side)
    breaks = [finding for finding in findings if finding.rule == BREAKS_CHECKPOINT.id]
    if not (breaks and known and all(tables)):
        return None
    words = ["psdesc", "migrate", "CHECKPOINT", "--from", old.folder, "--to", new.folder]
    dense = [[(t.fea_dim, t.members) for t in side if t.family == "dense"] for side in tables]
    needed = dense[0] != dense[1] or any(finding.field == "wiring" for finding in breaks)
    flows = {_dataflow(side.descriptors) for side in (old, new)}
    needed |= any(dense) and (len(flows) > 1 or None in flows)
    if needed or None not in (old.program, new.program):
        for option, program, name in (
            ("--old-program", old.program, "OLD"),
            ("--program", new.program, "NEW"),
        ):
            words += [] if program == "" else [option, program or f"{name}_PROGRAM"]
    for was, now in match(*tables).pairs:
        if now.family == "sparse" and was.name != now.name:
            words += ["--rename", f"{was.name}={now.name}"]
    words += ["--servers", str(servers)] if servers else []
    return shlex.join([*words, "--out", "MIGRATED"])


def _dataflow(descriptors: Descriptors) -> str | None:
    manifest = descriptors.manifest
    dataflow = manifest and unpacked_dataflow(manifest.wiring, manifest.table_names)
    return dataflow.digest if dataflow else None


def with_repair(finding: Finding, command: str | None) -> Finding:
    if command is None or finding.rule != BREAKS_CHECKPOINT.id:
        return finding
    start = "Undo the change, or" if finding.fix == UNDO else f"{finding.fix} Or"
    return replace(finding, fix=f"{start} convert the checkpoint: `{command}`")
