"""Recorded jobs, and short forms of what validate says about them."""

import re
import shutil

import psdesc
from tests.support import CORPUS, read_case
from tests.validate.edits import write_edited

BASES = CORPUS / "faults/_bases"
MODE_CAVEATS = ("geo-unsaved", "sync-mode", "optimizer-unseen")


def brief(report):
    """`severity rule field` of each finding, less those that every job of its mode or form gets."""
    return [
        f"{f.severity} {f.rule} {re.sub(r'^.*[.]|[^a-z_0-9].*', '', f.field or '')}".strip()
        for f in report.findings
        if f.rule not in MODE_CAVEATS
    ]


def fault_folder(case, target):
    """The case's descriptors, with the base's where it has none."""
    for source in (BASES / read_case(case)["base"], case):
        for file in source.glob("*.prototxt"):
            shutil.copy(file, target)
    return target


def job_arguments(folder):
    """The program and the cluster of a recorded job, as `validate` takes them."""
    case = read_case(folder)
    loss = case["loss"]
    if not isinstance(loss, str):
        loss = [f"{index}:{name}" for index, name in zip(case["loss_program"], loss, strict=True)]
    counts = {role: case[role] for role in ("servers", "trainers", "heter_trainers") if role in case}
    return {
        "program": folder / ("program" if (folder / "program").exists() else "forward"),
        "loss": loss,
        **counts,
    }


def validate_edited(job, target, edits, **arguments):
    source = job / "expected" if (job / "expected").exists() else job
    return psdesc.validate(write_edited(source, target, edits), **(job_arguments(job) | arguments))
