"""The `migrate` command that goes with a change that breaks checkpoints."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from psdesc._check.comparison.changes import UNDO
from psdesc._check.comparison.compare import Models, has_same_model, jobs_of
from psdesc._check.comparison.matching import match, renamed_embeddings
from psdesc._check.comparison.rules import BREAKS_CHECKPOINT
from psdesc._checkpoint.layout import unknown_format
from psdesc._core.errors import PsdescError
from psdesc._core.findings import Finding
from psdesc._core.wording import listed
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.job import Job

CHECKPOINT, OUTPUT = "CHECKPOINT", "MIGRATED"
"""The two paths that the user fills in."""


def repair_options(old: Descriptors, new: Descriptors, models: Models = (None, None)) -> list[str] | None:
    """What `migrate` needs for this pair beside the two jobs. None where it cannot help.

    A program that it needs and neither side holds is in capitals.
    """
    from psdesc._check.comparison.weights import concessions

    tables = [Job(side).tables for side in (old, new)]
    if not all(tables) or any(unknown_format(table) or table.on_disk for side in tables for table in side):
        return None
    renames = renamed_embeddings(match(*tables))
    words = [word for was, now in renames.items() for word in ("--rename", f"{was}={now}")]
    try:
        # One model on both sides leaves each weight in its place, and need not be read.
        jobs = (Job(old), Job(new)) if has_same_model(old, new) else jobs_of(old, new, models)
        resets, same_order = concessions(*jobs, renames)
    except PsdescError:
        return words
    is_torch = any(program.module for job in jobs for program in job.programs)
    lacking = zip(("--old-program", "--program"), ("OLD_PROGRAM", "NEW_PROGRAM"), jobs, strict=True)
    programs = [word for option, name, job in lacking if not job.model for word in (option, name)]
    # `migrate` takes a program for one side only if the other has one too.
    given = any(job.model and not job.descriptors.stored_model for job in jobs)
    if programs and not has_same_model(old, new) and (given or ((resets or same_order) and not is_torch)):
        return words + programs
    words += [word for name in resets for word in ("--reset", name)]
    return [*words, "--same-order"] if same_order else words


class Repair(NamedTuple):
    words: Sequence[str]

    @property
    def command(self) -> str:
        return shlex.join(["psdesc", "migrate", *self.words, "--out", OUTPUT])

    @property
    def price(self) -> str:
        """What the command gives up or takes on trust, as the end of a sentence."""
        resets = [
            name for option, name in zip(self.words, self.words[1:], strict=False) if option == "--reset"
        ]
        lost = [name for name in resets if name != "predictions"]
        if lost:
            return f", which gives up what was learned for {listed(lost)} (for a new name, use `--rename`)"
        if resets:
            return ", which keeps every weight but not the predictions"
        return ", if each weight still meets the input that it met" if "--same-order" in self.words else ""


def repair_of(
    old: Descriptors, new: Descriptors, models: Models, findings: Sequence[Finding], jobs: Sequence[str]
) -> Repair | None:
    """`jobs` are the words that name the checkpoint and both jobs. None if nothing breaks."""
    if all(finding.rule != BREAKS_CHECKPOINT.id for finding in findings):
        return None
    options = repair_options(old, new, models)
    return None if options is None else Repair([*jobs, *options])


def with_repair(finding: Finding, repair: Repair | None) -> Finding:
    if repair is None or finding.rule != BREAKS_CHECKPOINT.id:
        return finding
    start = "Undo the change, or" if finding.fix == UNDO else f"{finding.fix} Or"
    return replace(finding, fix=f"{start} convert the checkpoint{repair.price}: `{repair.command}`")
