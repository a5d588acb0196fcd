"""The finding for each way in which a TrainerDesc does not fit its job."""

from psdesc._check.validation import rules
from psdesc._core.findings import Finding, Rule
from psdesc._core.wording import sentence
from psdesc._job.job import Job
from psdesc._job.layout import JobLayout
from psdesc._job.misfits import Misfit, MisfitKind
from psdesc._job.trainer import Trainer

_CRASHES = "The trainer crashes"
_RULES: dict[MisfitKind, tuple[Rule, str]] = {
    "unknown class": (rules.UNKNOWN_CLASS, "Paddle crashes as it starts"),
    "accelerator class": (rules.UNKNOWN_CLASS, "The CPU wheel exits"),
    "half a pipeline": (
        rules.WORKER_UNFIT,
        "Those of a heter pipeline crash without each other, a `heter_section_param` and heter trainers",
    ),
    "no puller": (
        rules.WORKER_UNFIT,
        "That trainer does not start the dense puller that the worker uses, and Paddle crashes",
    ),
    "no threads": (rules.THREAD_COUNT, "Paddle divides an InMemoryDataset by it, and crashes"),
    "print period": (
        rules.TRAINER_SETTING,
        "Paddle divides by it as soon as a variable is fetched, and crashes",
    ),
    "no config": (rules.MISSING_FIELD, "The trainer reads the first one, and crashes"),
    "unknown loss": (rules.UNKNOWN_VARIABLE, "The worker runs no ops for it"),
    "skipped pull": (rules.OP_SKIPPED, _CRASHES),
    "no pull threads": (rules.THREAD_COUNT, _CRASHES),
    "push without pull": (rules.TABLE_NOT_EXCHANGED, _CRASHES),
    "unknown variable": (rules.DENSE_VARIABLES, "The trainer crashes at its first pull"),
    "unknown upload": (rules.DENSE_VARIABLES, _CRASHES),
    "tag": (rules.SLOT_VARIABLES, "The worker crashes"),
    "rows not pulled": (rules.WORKER_UNFIT, "The lookup finds no rows"),
    "table not pulled": (rules.TABLE_NOT_EXCHANGED, _CRASHES),
    "row width": (rules.ROW_WIDTH, "Rows are cut at the wrong places"),
    "slots": (
        rules.SLOT_VARIABLES,
        "The three lists pair up by position, so the worker crashes or trains the wrong rows",
    ),
    "label": (rules.SLOT_VARIABLES, "The worker reads it as int64 at every push, and crashes"),
    "slot number": (rules.SLOT_VARIABLES, "The worker aborts"),
}


def misfit_findings(trainer: Trainer, *kinds: MisfitKind, table_id: int | None = None) -> list[Finding]:
    """Of these kinds and, if one is given, of that table."""
    misfits = (m for m in trainer.misfits if m.kind in kinds and table_id in (None, m.table_id))
    return [_finding(trainer.job, misfit) for misfit in misfits]


def unexplained_misfits(job: Job) -> list[Finding]:
    """For a job without any other error. The other checks name the cause of these, where they see one."""
    trainers = job.trainers if job.descriptors.trainer_descs else ()
    # What a build for accelerators makes of the rest is not known.
    firsts = (trainer.misfits[0] for trainer in trainers if trainer.misfits)
    return [_finding(job, misfit) for misfit in firsts if misfit.kind != "accelerator class"]


def _finding(job: JobLayout, misfit: Misfit) -> Finding:
    rule, outcome = _RULES[misfit.kind]
    has_accelerators = job.pslib or job.mode in ("gpubox", "heter") or not job.tables
    return rule.finding(
        f"{sentence(misfit.cause)}. {outcome}.",
        misfit.at,
        fix=misfit.fix,
        table=None if misfit.table_id is None else str(misfit.table_id),
        severity=rules.warning_if(misfit.kind == "accelerator class" and has_accelerators),
    )
