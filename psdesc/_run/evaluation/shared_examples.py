"""Examples that both jobs of a migration can take: made up from a checkpoint's keys, or the user's own."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from psdesc._checkpoint.reader import Shard, first_rows
from psdesc._core.errors import cannot_run
from psdesc._core.limits import MIB
from psdesc._job.job import Job
from psdesc._model.graph import Variable, needed_for
from psdesc._run.data.batches import batch_size, needed_feeds, row_width
from psdesc._run.data.examples import Array, Examples, SlotValues
from psdesc._run.data.feed_uses import feed_uses
from psdesc._run.data.synthetic import synthetic_data
from psdesc._run.evaluation.model import ModelFailedError
from psdesc._run.evaluation.weights import SavedWeights

EXAMPLES = 256
_SMALL_TABLE_BYTES = 32 * MIB
_OLD = "@old"
"""After the name of an old feed: made-up values for what the new job no longer reads."""


def _feeds(job: Job) -> dict[str, Variable]:
    return {var.name: var for program in job.programs for var in needed_feeds(program)}


class OldSlots:
    """Gives the old job its slots from examples of the new one, going by what the user has said."""

    def __init__(self, old: Job, new: Job, renames: Mapping[str, str], features: Mapping[str, str]) -> None:
        self._features = features
        self.feeds = _feeds(old)
        declared = {var.name: var for program in new.programs for var in program.fed_variables}
        self.now = {name: declared[n] for name in self.feeds if (n := renames.get(name, name)) in declared}
        """By old feed, the new one."""

    def _places(self, name: str) -> Array | None:
        """For each value in a row of an old feed, its place in the new one or -1. None if all stay."""
        var, now = self.feeds[name], self.now[name]
        if now.name not in self._features and row_width(var) == row_width(now):
            return None
        rank = max(len(var.shape), len(now.shape), 2) - 1
        had, has = ([*map(abs, each.shape[1:]), *[1] * rank][:rank] for each in (var, now))
        axis = next((axis for axis in range(rank) if had[axis] != has[axis]), rank - 1)
        columns = list(range(has[axis]))
        if now.name in self._features:
            columns = []
            for word in map(str.strip, self._features[now.name].split(",")):
                first, _, last = word.partition("-")
                columns += [-1] if word == "new" else range(int(first), int(last or first) + 1)
        places, in_new = np.full(had, -1), np.arange(math.prod(has)).reshape(has)
        if had[:axis] + had[axis + 1 :] == has[:axis] + has[axis + 1 :]:
            for column, old in enumerate(columns):
                if 0 <= old < had[axis]:
                    np.moveaxis(places, axis, 0)[old] = np.moveaxis(in_new, axis, 0)[column]
        return places.ravel()

    @property
    def narrowed(self) -> list[str]:
        """The old feeds of which the new job has only some columns."""
        return [name for name in self.now if (places := self._places(name)) is not None and places.min() < 0]

    def __call__(self, examples: Examples) -> Examples:
        return Examples({name: self._slot(name, examples) for name in self.feeds}, examples.numbers)

    def _slot(self, name: str, examples: Examples) -> SlotValues:
        var, width = self.feeds[name], row_width(self.feeds[name])
        spare = examples.slots.get(name + _OLD)
        if name not in self.now or self.now[name].name not in examples.slots:
            return spare or SlotValues.of(np.zeros(len(examples) * width), [width] * len(examples), var)
        slot = examples.slots[self.now[name].name]
        if (places := self._places(name)) is not None:
            rows = slot.values.reshape(-1, row_width(self.now[name]))
            gone = spare.values.reshape(-1, width) if spare and len(spare.values) == len(rows) * width else 0
            values = np.where(places < 0, gone, rows[:, places]).ravel()
            slot = SlotValues(values, slot.offsets // rows.shape[1] * width)
        if _has_one_row(var) and (slot.lengths != width).any():
            message = f"The data has more values in `{self.now[name].name}` than the old job takes."
            raise ModelFailedError(*cannot_run(message).findings)
        return slot


def _has_one_row(var: Variable) -> bool:
    return not var.lod_level and -1 not in var.shape[1:]


def made_up_examples(old: SavedWeights, new: SavedWeights, old_slots: OldSlots) -> Examples:
    """For the new job. Their ids are keys of the old checkpoint; in a new slot, keys of the new one."""
    slots, random = _synthetic(new.job), np.random.default_rng(0)
    names = {}
    for name, slot in _synthetic(old.job).items():
        now = old_slots.now.get(name)
        slots[name + _OLD], names[name] = slot, now.name if now else name + _OLD
        if now and now.name in slots and _has_one_row(old_slots.feeds[name]):
            slots[now.name] = slots[now.name].resized(row_width(now))
    sides = [(old, names), (new, {name: name for name in slots})]
    limits: dict[str, int] = {}
    keys: dict[str, Array] = {}
    for weights, name_of in sides:
        limits |= {
            name_of[name]: min(limit, limits.get(name_of[name], limit))
            for name, limit in _limits(weights.job).items()
            if name in name_of
        }
        keys = {name_of[n]: own for n, own in _keys_by_feed(weights).items() if n in name_of} | keys
    for name in sorted(slots.keys() & {*keys, *limits}):
        values, own = slots[name].values, keys.get(name, np.zeros(0, np.uint64))
        if name in limits:
            values, own = values % limits[name], own[own < limits[name]]
        values = random.choice(own, len(values)).view(np.int64) if len(own) else values
        slots[name] = slots[name]._replace(values=values)
    return Examples(slots, np.arange(EXAMPLES))


def _synthetic(job: Job) -> dict[str, SlotValues]:
    slots: dict[str, SlotValues] = {}
    for program in reversed(job.programs):
        size = batch_size(program, EXAMPLES)
        batch = synthetic_data(program, 0, within_rows=True).batch(size, 0)
        slots |= {
            var.name: SlotValues.of(*batch[var.name], var).take(np.arange(EXAMPLES) % size)
            for var in program.fed_variables
            if len(batch[var.name].lengths) == size
        }
    return slots


def _limits(job: Job) -> dict[str, int]:
    """By feed of ids, the rows of the smallest matrix that it indexes."""
    uses = (item for each in job.programs for item in feed_uses(each, each.fed_variables).items())
    return {name: use.limit for name, use in uses if use.kind == "ids" and use.limit}


def _keys_by_feed(weights: SavedWeights) -> dict[str, Array]:
    """Some keys of the tables that each feed is looked up in."""
    samples = {name: _sample(rows.shards) for name, rows in weights.sparse.items()}
    tables: dict[str, set[str]] = {}
    for program in weights.job.programs:
        uses = feed_uses(program, program.fed_variables)
        for lookup in (each for each in program.lookups if len(samples.get(each.table, ()))):
            behind = {lookup.ids} if lookup.ids in uses else needed_for(program.blocks, [lookup.ids]).names
            for name in behind & uses.keys():
                if program.variables[name].dtype == "int64" and (
                    name == lookup.ids or uses[name].kind == "ids"
                ):
                    tables.setdefault(name, set()).add(lookup.table)
    return {name: np.concatenate([samples[table] for table in sorted(own)]) for name, own in tables.items()}


def _sample(shards: Sequence[Shard]) -> Array:
    """Of a large table, only the first rows: a migration puts those near the start of their parts."""
    is_large = sum(shard.entry.size for shard in shards) > _SMALL_TABLE_BYTES
    found = [np.zeros(0, np.uint64)]
    for _, block in (row for s in shards for row in first_rows([s])) if is_large else first_rows(shards):
        found.append(block.keys)
        if is_large:
            break
    return np.concatenate(found)
