"""A graded change, the grade of each field that decides no layout, and how changes become findings."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from psdesc._check.comparison.rules import BREAKS_CHECKPOINT, CHANGES_BEHAVIOUR, NO_EFFECT
from psdesc._core.arguments import FailOn
from psdesc._core.findings import Finding, Location, Severity
from psdesc._core.wording import counted, listed, sentence
from psdesc._job.descriptors.document import Document
from psdesc._job.tables import JobTable

Grade = Literal["checkpoint", "behaviour", "none"]

RULES = {"checkpoint": BREAKS_CHECKPOINT, "behaviour": CHANGES_BEHAVIOUR, "none": NO_EFFECT}
"""By grade, gravest first."""
SEVERITIES: dict[FailOn, dict[Grade, Severity]] = {
    "any": {"checkpoint": "error", "behaviour": "error", "none": "error"},
    "behaviour": {"checkpoint": "error", "behaviour": "error", "none": "note"},
    "checkpoint": {"checkpoint": "error", "behaviour": "warning", "none": "note"},
}
MOST_LISTED = 8
"""Longer lists are cut short, and a change made to more tables than this is reported once."""
CHECK_INTENT = "Check that this is intended."
UNDO = "Undo the change, or train from scratch."
_DEFAULT_FIXES: dict[Grade, str | None] = {
    "checkpoint": UNDO,
    "behaviour": CHECK_INTENT,
    "none": None,
}


class Effect(NamedTuple):
    grade: Grade
    reason: str
    fix: str | None = None
    inferred: bool = False
    """The grade was not observed on a running server."""


class Place(NamedTuple):
    """Finding a line means reading the file again, so that waits until the change is reported."""

    document: Document
    path: str

    def locate(self) -> Location:
        at = self.document.locate(self.path)
        lines = (unknown.line for unknown in self.document.unknown if unknown.path == self.path)
        return at._replace(line=next(lines, at.line))


class Change(NamedTuple):
    what: str
    """A clause such as "`shard_num` 6 -> 12"."""
    effect: Effect
    place: Place | Location
    table: JobTable | None = None

    @property
    def subject(self) -> str:
        if self.table is None:
            return ""
        name = self.table.known_name
        return f"`{name}` (id {self.table.id})" if name else str(self.table.id)


def to_findings(changes: Iterable[Change], fail_on: FailOn) -> list[Finding]:
    """Gravest first."""
    alike: dict[tuple[str, Effect, bool], list[Change]] = {}
    for change in changes:
        alike.setdefault((change.what, change.effect, change.table is None), []).append(change)
    groups = [
        part for group in alike.values() for part in ([group] if _is_many(group) else [[c] for c in group])
    ]
    groups.sort(key=lambda group: list(RULES).index(group[0].effect.grade))
    return [_finding(group, fail_on) for group in groups]


def _is_many(group: Sequence[Change]) -> bool:
    return len(group) > MOST_LISTED


def _finding(group: Sequence[Change], fail_on: FailOn) -> Finding:
    what, effect, place, table = group[0]
    key = None
    if table is None:
        opening = sentence(what)
    elif _is_many(group):
        names = listed((change.subject for change in group), quote="", most=MOST_LISTED)
        opening = f"Each of {len(group):,} tables, {names}: {what}"
    else:
        opening, key = f"Table {group[0].subject}: {what}", table.known_name or table.key
    inferred = ""
    if effect.inferred:
        closed = table is not None and table.dialect == "pslib"
        inferred = f" This grade is inferred{': the PSLib server is closed' if closed else ', not observed'}."
    return RULES[effect.grade].finding(
        f"{opening}. {effect.reason}{inferred}",
        place.locate() if isinstance(place, Place) else place,
        fix=effect.fix or _DEFAULT_FIXES[effect.grade],
        table=key,
        severity=SEVERITIES[fail_on][effect.grade],
    )


def summarise(findings: Sequence[Finding]) -> str:
    """As in "3 changes: 1 breaks checkpoints, 2 have no effect."."""
    verbs = {
        BREAKS_CHECKPOINT.id: ("breaks checkpoints", "break checkpoints"),
        CHANGES_BEHAVIOUR.id: ("changes behaviour", "change behaviour"),
        NO_EFFECT.id: ("has no effect", "have no effect"),
    }
    counts = {rule: sum(finding.rule == rule for finding in findings) for rule in verbs}
    total = sum(counts.values())
    parts = [
        f"{count:,} {singular if count == 1 else plural}"
        for rule, (singular, plural) in verbs.items()
        if (count := counts[rule])
    ]
    return f"{counted(total, 'change')}: {', '.join(parts)}." if total else "No changes."


STILL_LOADS = "Loading does not depend on it."
UNKNOWN_FIELD = Effect(
    "behaviour",
    "The schema has no such field: Paddle stops parsing text at it, and another release may act on it.",
    "Run `psdesc validate` on the new file.",
    inferred=True,
)
IDLE_COMMON = Effect(
    "none", "A sparse table takes its width and its rules from `accessor`, not from `common`."
)
BAD_INITIALIZER = Effect(
    "behaviour",
    "A server stops at an initializer that it cannot read.",
    "Run `psdesc validate` on the new file.",
)


def _behaviour(reason: str, fix: str | None = None) -> Effect:
    return Effect("behaviour", reason, fix)


def _none(reason: str) -> Effect:
    return Effect("none", reason)


_ANY_TABLE = {
    "compress_in_save": _behaviour("New saves change format. A load tells compressed files by their names."),
    r".*_cache.*": _behaviour("It governs the cache files that are saved for serving."),
    r".*table_accessor_save_param.*": _behaviour("Files are piped through these commands on save and load."),
}
_SPARSE = {
    r".*\.embedx_threshold": _behaviour(
        "It decides which rows get an embedx, and a save leaves out the embedx of each row that scores "
        "below it, loaded rows included.",
        "If it rises, keep the old checkpoint: the next one may hold less.",
    ),
    r".*\.weight_bounds": _behaviour("Saved weights load unclipped, and are clipped at their next update."),
    r".*\.(initial_range|zero_init)": _behaviour(f"New rows start differently. {STILL_LOADS}"),
    r".*\.(nonclk|click)_coeff": _behaviour("Scores change, and with them which rows are grown and kept."),
    r".*\.(base_threshold|delta_threshold|delta_keep_days)": _behaviour(
        "It decides which rows go into the saves of modes 1 and 2."
    ),
    r".*\.(show_click_decay_rate|delete_threshold|delete_after_unseen_days)": _behaviour(
        "It decides which rows `fleet.shrink` drops."
    ),
    r".*\.(load|save)_filter_slots": _behaviour("Rows of the listed slots can be left out."),
    r"accessor\.(?!graph_)\w*sgd_param.*": _behaviour(f"Rows are updated differently. {STILL_LOADS}"),
}
_ONE_PS_SPARSE = {
    r"accessor\.fea_dim": _none("The width of a row comes from `embedx_dim` alone."),
}
_DENSE = {
    "shard_num": _none("A dense table is split by the number of servers, not into shards."),
    r"common\.sync": _behaviour("A sync table holds updates back until the barrier releases them."),
    r"common\.attr.*": _none("Servers ignore `attr`: a dense rule's other constants are built in."),
    r"common\.initializers\[Param\]": _none("Trainer 0 overwrites the initial values with its own."),
    r"common\.initializers\[SummaryDecayRate\]": _none("The `summary` rule has its decay built in."),
    r"common\.(table_num|table_dim|entry)": _none("A dense table does not read it."),
    r"common\.(name|initializers).*|accessor\.dense_sgd_param.*": _behaviour(
        f"Dense weights are updated differently. {STILL_LOADS}"
    ),
}
_GEO = {
    r"common\.trainer_num": _behaviour("The table tracks changed rows for this many trainers."),
    "shard_num": _none("A geo table is split by the number of servers, not into shards."),
    r"common\.attr.*": _DENSE[r"common\.attr.*"],
}
_BARRIER = {
    r"common\.(trainer_num|sync)": _behaviour("It decides whom trainers wait for, in sync and geo modes."),
    r"shard_num|compress_in_save|.*_cache.*": _none("A barrier holds no data."),
}
_SETTINGS = {
    r"fs_client_param\..*": _behaviour(
        "Checkpoints are read and written through this client.", "Check that it reaches the old checkpoint."
    ),
    r"worker_param.*": _none("Clients replace `worker_param` with the `server_param` of the same file."),
    r".*service_param\..*": _behaviour(f"Servers and clients start differently. {STILL_LOADS}"),
    r".*skip_ops?": _behaviour("Workers skip each operator whose type contains one of these."),
    r".*(sparse_\w+_name|slot_\w+)": _behaviour(f"Other ids or gradients reach this table. {STILL_LOADS}"),
    r".*dense_grad\w+": _behaviour("Gradients are paired with the dense variables by position."),
    r"(?!dump_slot)\w*dump\w*|fetch_config.*|debug|.*stat_var_names": _behaviour(
        "It governs what trainers log and dump."
    ),
    r"class_name|device_worker_name": _behaviour(f"Trainers run another loop. {STILL_LOADS}"),
    "thread_num": _behaviour(f"Trainers run another number of threads. {STILL_LOADS}"),
    r".*device_num": _behaviour("Dense weights are refreshed only when this many threads have pushed."),
    r"pull_dense_param.*": _behaviour("It decides which dense weights trainers refresh, and how often."),
    r"use_cvm|no_cvm": _behaviour("It decides whether a lookup's output starts with show and click."),
    "dump_slot": _behaviour("It decides whether each pushed row starts with the number of its slot."),
    r"scale_\w+": _behaviour(f"Gradients are scaled differently before they are pushed. {STILL_LOADS}"),
    r".*\]\.(emb|fea)_dim": _behaviour("Workers cut pulled rows by this width, so it must fit the table's."),
    r".*label_var_name": _behaviour("Workers read each sample's click from this variable."),
    r".*(program_config|_table_id|\.push_(sparse|dense)\b).*|.*_table\[\d+\]": _behaviour(
        "It decides which tables workers pull and push; one that is not pushed stops learning."
    ),
    "loss_names": _behaviour("`DownpourWorkerOpt` runs only the operators that lead to these."),
    "check_nan_var_names": _behaviour("Workers stop when one of these is not finite."),
    r"copy_table_config.*": _behaviour("It decides which tables overwrite others during training."),
    r"adjust_ins_weight_config.*": _behaviour("Samples of rarely shown items are weighted differently."),
}
_BY_SCOPE = {
    "one_ps sparse": _ONE_PS_SPARSE | _SPARSE | _ANY_TABLE,
    "pslib sparse": _SPARSE | _ANY_TABLE,
    "one_ps dense": _DENSE | _ANY_TABLE,
    "pslib dense": _DENSE | _ANY_TABLE,
    "one_ps geo": _GEO,
    "one_ps barrier": _BARRIER,
    "settings": _SETTINGS,
}
_OTHERWISE = _behaviour(f"Paddle may act on this setting. {STILL_LOADS}")


def effect_of(name: str, scope: str) -> Effect:
    """`scope` is a dialect and a kind of table, or "settings". An unlisted field changes behaviour."""
    effects = _BY_SCOPE.get(scope, {})
    return next((effect for names, effect in effects.items() if re.fullmatch(names, name)), _OTHERWISE)
