"""The changes inside one table."""

import re
from collections.abc import Iterator

from psdesc._check.comparison import checkpoint
from psdesc._check.comparison.changes import (
    BAD_INITIALIZER,
    IDLE_COMMON,
    UNKNOWN_FIELD,
    Change,
    Effect,
    Place,
    effect_of,
)
from psdesc._check.comparison.job_changes import JobChanges, following
from psdesc._check.comparison.matching import change_to
from psdesc._check.comparison.outline import Delta, Outline, UnknownFields, deltas_between
from psdesc._checkpoint.layout import RESUMABLE_SAVE_MODES, row_meaning
from psdesc._core.catalog.initializers import Initializer
from psdesc._core.catalog.tables import TABLE_TYPES, is_dense_slice
from psdesc._core.schema.printer import format_value
from psdesc._core.wording import counted
from psdesc._job.descriptors.tables import SparseRule
from psdesc._job.tables import JobTable

_WIDTHS = ("accessor.embedx_dim", "accessor.fea_dim", "common.dims", "common.table_dim", "common.table_num")
_DECIDES_A_LAYOUT = re.compile(
    r"shard_num|accessor\.(\w+_dim|accessor_class|\w+\.name)|common\.(name|params)"
)
_LABELS = {
    r"accessor\.(embedx?|dense|sparse)_\w*sgd_param\.name": r"\1 rule",
    r"accessor\.(embedx?|dense|sparse)_\w*sgd_param\.(?:\w+\.)?learning_rate": r"\1 learning rate",
    r"accessor\.(embedx?|dense|sparse)_\w*sgd_param\.(?:\w+\.)?(\w+)": r"\1 `\2`",
    r"accessor\.(?:\w+_accessor_param\.)?(\w+)": r"`\1`",
    r"common\.initializers\[(\w+)\]": r"initial `\1`",
}
_DENSE_LABELS = {
    r"common\.initializers\[LearningRate\]": "dense learning rate",
    r"common\.name": "dense rule",
    r"accessor\.fea_dim": "dense size (`fea_dim`)",
}
_SAME_ROWS = Effect("behaviour", "This leaves the columns of saved rows and their meaning as they were.")


class TableChanges:
    """Grades a matched pair. Each step takes the deltas that it explains, and leaves the rest."""

    def __init__(
        self, old: JobTable, new: JobTable, unknown: tuple[UnknownFields, UnknownFields], job: JobChanges
    ) -> None:
        self.before, self.after, self.job = old, new, job
        self.outlines = Outline(old.node, unknown[0]), Outline(new.node, unknown[1])
        self.deltas = [delta for delta in deltas_between(*self.outlines) if not job.absorbs(delta)]
        self._take("table_id", "common.table_name")

    def __iter__(self) -> Iterator[Change]:
        kinds = self.before.kind, self.after.kind
        for delta in self._take("table_class"):
            effect = checkpoint.class_change(self.before, self.after) or effect_of(delta.name, "")
            # Between two kinds of table hardly a field means the same.
            rest = self._take("") if None not in kinds and kinds[0] != kinds[1] else []
            yield self._change(delta, effect, rest)
        yield from self._storage()
        if kinds == ("sparse", "sparse"):
            yield from self._sparse()
        elif kinds == ("dense", "dense"):
            yield from self._dense()
        elif kinds == ("geo", "geo") and (widths := self._take(*_WIDTHS)):
            reason = "An embedding that a trainer saved no longer fits its table."
            yield self._change(widths[0], Effect("checkpoint", reason, inferred=True), widths[1:])
        yield from (self._change(delta, self._effect(delta)) for delta in self._without_echoes())

    def _take(self, *names: str) -> list[Delta]:
        """The deltas at or under `names`; "" takes all. Unknown fields are always reported on their own."""
        taken = [d for d in self.deltas if not d.is_unknown and (names == ("",) or d.within(*names))]
        self.deltas = [delta for delta in self.deltas if delta not in taken]
        return taken

    def _without_echoes(self) -> list[Delta]:
        """A param that comes or goes brings its dim and its initializer with it."""
        if not any(delta.name == "common.params" for delta in self.deltas):
            return self.deltas
        return [
            d for d in self.deltas if (d.old and d.new) or not d.within("common.dims", "common.initializers")
        ]

    def _change(self, delta: Delta, effect: Effect, followers: list[Delta] | None = None) -> Change:
        labels = _DENSE_LABELS | _LABELS if self.after.family == "dense" else _LABELS
        matches = ((re.fullmatch(names, delta.name), label) for names, label in labels.items())
        label = next((found.expand(label) for found, label in matches if found), None)
        if effect.grade == "none" and delta.within("accessor") and len(delta.key) > 3:
            label = None
        names = [follower.key[min(1, len(follower.key) - 1)] for follower in followers or ()]
        return change_to(self.after, delta.described(label) + following(names), effect, delta.place)

    def _storage(self) -> Iterator[Change]:
        """What matters to any table that is saved."""
        if not checkpoint.is_saved(self.after):
            return
        for delta in self.deltas.copy():
            effect = None
            if delta.name == "type" and delta.new and self.after.kind:
                if format_value(delta.new.field, delta.new.value) != TABLE_TYPES[self.after.kind]:
                    effect = Effect("checkpoint", "Clients take it for another kind of table, and crash.")
            elif self._changes_deconverter(delta):
                reason = "Saved files are piped through this command as they load."
                effect = Effect("checkpoint", reason, "Make sure that it reads the old files.", inferred=True)
            elif self._has_unknown_layout() and _DECIDES_A_LAYOUT.fullmatch(delta.name):
                effect = checkpoint.UNKNOWN_LAYOUT
            if effect:
                self.deltas.remove(delta)
                yield self._change(delta, effect)

    def _has_unknown_layout(self) -> bool:
        return bool({self.before.kind, self.after.kind} & {None, "graph"})

    def _changes_deconverter(self, delta: Delta) -> bool:
        if not delta.within("accessor.table_accessor_save_param") or "converter" in delta.key:
            return False
        before, after = (
            {save.param: save.deconverter for save in table.accessor_node.message.table_accessor_save_param}
            for table in (self.before, self.after)
        )
        modes = (mode for mode in RESUMABLE_SAVE_MODES if delta.key[2] == f"[{mode}]")
        return any(before.get(mode, "") != after.get(mode, "") for mode in modes)

    def _sparse(self) -> Iterator[Change]:
        before, after = self.before, self.after
        for delta in self._take("shard_num"):
            yield self._change(delta, checkpoint.shard_change(before, after))
        broken = checkpoint.row_change(row_meaning(before), row_meaning(after))
        for delta in self._take("accessor.embedx_dim"):
            yield self._change(delta, broken or _SAME_ROWS, self._take(*_WIDTHS))
        old, new = before.accessor, after.accessor
        for delta in self._take("accessor.accessor_class"):
            effect = _SAME_ROWS
            if not old or not new or old.layout != new.layout:
                effect = broken or checkpoint.UNKNOWN_LAYOUT
            elif old.inferred or new.inferred:
                reason = "The two accessors are not known to store a row in the same order."
                effect = Effect("checkpoint", reason, inferred=True)
            fields = set(old.rule_fields) ^ set(new.rule_fields) if old and new else ()
            yield self._change(delta, effect, self._take(*_WIDTHS, *(f"accessor.{name}" for name in fields)))
        if old and new and old.rule_fields == new.rule_fields:
            for index, field in enumerate(new.rule_fields):
                yield from self._sparse_rule(field, index, broken)
        if after.dialect == "one_ps" and (unread := self._take("common")):
            yield self._change(unread[0], IDLE_COMMON, unread[1:])

    def _sparse_rule(self, field: str, index: int, broken: Effect | None) -> Iterator[Change]:
        before, after = self.before, self.after
        for delta in self._take(f"accessor.{field}.name"):
            # The new row, had only this rule stayed as it was.
            only_rule = len(after.sparse_rules) == 1
            rules_of = (before, before) if only_rule else (after, before) if index else (before, after)
            row = row_meaning(after)
            matters = row is None or row != row_meaning(after, rules_of=rules_of)
            yield self._change(delta, (broken or checkpoint.UNKNOWN_LAYOUT) if matters else _SAME_ROWS)
            self._compare_blocks(field, before.sparse_rules[index], after.sparse_rules[index])

    def _compare_blocks(self, field: str, old: SparseRule, new: SparseRule) -> None:
        """Another rule reads another block. Its values are compared with those that were in force."""
        if not old.kind or not new.kind or old.kind.block == new.kind.block:
            return
        was, now = ("accessor", field, old.kind.block), ("accessor", field, new.kind.block)
        self._take(".".join(was), ".".join(now))
        trees = [outline.tree["accessor"][field] for outline in self.outlines]
        for name, value in trees[1][new.kind.block].items():
            if trees[0][old.kind.block].get(name, value) != value:
                entries = self.outlines[0].entries[(*was, name)], self.outlines[1].entries[(*now, name)]
                place = Place(self.after.node.document, entries[1].path)
                self.deltas.append(Delta((*now, name), *entries, place))

    def _dense(self) -> Iterator[Change]:
        before, after, servers = self.before, self.after, self.job.values["servers"]
        for delta in self._take("accessor.accessor_class"):
            yield self._change(delta, checkpoint.UNKNOWN_LAYOUT)
        broken = checkpoint.dense_line_change(before, after)
        on_these_servers = (
            checkpoint.dense_line_change(before, after, servers) if before.fea_dim == after.fea_dim else None
        )
        rules = self._take("common.name", "common.params", "accessor.dense_sgd_param.name")
        if rules:
            echoes = [
                d for d in self.deltas if d.within("common") and not ((d.old and d.new) or d.is_unknown)
            ]
            self.deltas = [delta for delta in self.deltas if delta not in echoes]
            effect = broken or on_these_servers or effect_of("common.name", "one_ps dense")
            yield self._change(rules[0], effect, rules[1:] + echoes)
        elif on_these_servers and not broken and self.job.differs("servers"):
            what = f"is spread over {counted(servers[1], 'server')}, not {servers[0]:,}"
            yield change_to(
                self.after,
                what,
                on_these_servers,
                Place(after.node.document, f"{after.node.path}.common.dims"),
            )
        for delta in self._take("accessor.fea_dim"):
            if before.size_left_open or after.size_left_open:
                old, new = ("not set" if t.size_left_open else f"{t.fea_dim:,}" for t in (before, after))
                effect = Effect("behaviour", "Paddle fills it in only in a `fleet_desc_file`.")
                yield change_to(after, f"dense size (`fea_dim`) {old} -> {new}", effect, delta.place)
                continue
            yield self._change(
                delta, checkpoint.dense_size_change(), self._take("common.dims", "common.table_num")
            )
        if dims := self._take("common.dims"):
            yield from self._dense_dims(dims, None if rules else broken)

    def _dense_dims(self, dims: list[Delta], broken: Effect | None) -> Iterator[Change]:
        job = self.job
        fits = is_dense_slice(self.after.dims.get("Param"), self.after.fea_dim, job.values["servers"][1])
        if (
            fits
            and not broken
            and any(job.absorb(cause, "dims", dims[0].place) for cause in ("servers", "rank"))
        ):
            return
        effect = Effect("behaviour", "These are the lengths of one server's slice, which depend on its rank.")
        if not fits and job.new.servers:
            reason = (
                f"That is no server's share of {self.after.fea_dim:,} values, so some are lost or misplaced."
            )
            effect = Effect("checkpoint", reason, "Check `--servers`, or generate the descriptors again.")
        yield self._change(dims[0], broken or effect, dims[1:])

    def _effect(self, delta: Delta) -> Effect:
        if delta.is_unknown:
            return UNKNOWN_FIELD
        table = self.after
        if self._is_idle(delta):
            return Effect("none", "The table's accessor and rules do not read this block.")
        if delta.within("common.initializers") and delta.new and self._has_unreadable_initializer():
            return BAD_INITIALIZER
        if table.kind == "sparse" and table.accessor is None and _DECIDES_A_LAYOUT.fullmatch(delta.name):
            return checkpoint.UNKNOWN_LAYOUT
        return effect_of(delta.name, f"{table.dialect} {table.kind}")

    def _has_unreadable_initializer(self) -> bool:
        texts = self.after.node.message.common.initializers
        return any(Initializer.unpack(text).values is None for text in texts)

    def _is_idle(self, delta: Delta) -> bool:
        """Whether `delta` lies among the values of a rule that is not in force."""
        table = self.after
        if len(delta.key) < 3 or not delta.key[1].endswith("sgd_param") or delta.key[1] == "graph_sgd_param":
            return False
        if table.kind == "dense":
            return delta.key[1:3] != ("dense_sgd_param", table.dense_rule.name)
        if not table.accessor or any(rule.values is None for rule in table.sparse_rules):
            return False
        in_force = (f"{rule.values.path}." for rule in table.sparse_rules if rule.values)
        return not delta.place.path.startswith(tuple(in_force))
