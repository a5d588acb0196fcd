"""The grades of a change, and findings about baselines."""

from psdesc._core.findings import Rule

BREAKS_CHECKPOINT = Rule(
    "breaks-checkpoint",
    "error",
    "A checkpoint saved before this change will not load, or will load wrongly.",
    "A checkpoint records no names, classes or widths. Paddle finds a table by its id and a column by its "
    "position, so it may crash, leave a table empty or misread it without a word. Undo the change, convert "
    "the checkpoint with `psdesc migrate`, or train from scratch; `psdesc accept --break-checkpoints` "
    "records that decision.",
)
CHANGES_BEHAVIOUR = Rule(
    "changes-behaviour",
    "error",
    "The job will run differently, but its checkpoint still loads.",
    "If the change is intended, run `psdesc accept`. Under `--fail-on checkpoint` it is a warning.",
)
NO_EFFECT = Rule(
    "no-effect",
    "error",
    "A value changes, but Paddle does not act on it.",
    "Run `psdesc accept` to bring the baseline up to date. Under `--fail-on behaviour` or `checkpoint` it is "
    "a note.",
)
GRADES = (BREAKS_CHECKPOINT, CHANGES_BEHAVIOUR, NO_EFFECT)
"""Gravest first."""
BASELINE_MISSING = Rule(
    "baseline-missing",
    "error",
    "A job has no baseline to be compared with.",
    "Run `psdesc accept` and commit what it writes. If the job was renamed, rename its baseline folder "
    "instead, so that its changes are still graded.",
)
BASELINE_ORPHANED = Rule(
    "baseline-orphaned",
    "error",
    "A baseline belongs to no job.",
    "Its job was removed or renamed. Rename the folder, or remove it with `psdesc accept --prune`.",
)
NOT_ACCEPTED = Rule(
    "not-accepted",
    "error",
    "`accept` left every baseline as it was.",
    "It writes only when all the selected jobs generate without an error, and a change that breaks "
    "checkpoints needs `--break-checkpoints`.",
)
PASSWORD_IN_BASELINE = Rule(
    "password-in-baseline",
    "warning",
    "A baseline holds a password, or would.",
    "`accept` masks `passwd` and the usual forms of a login, but an older baseline may hold one, and a field "
    "may hold another form. Keep the password in `passwd`, best as `${NAME}`.",
)
