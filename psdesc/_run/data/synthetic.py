"""Seeded samples that suit a program, with labels that it can learn.

Each id and each numeric feature has a fixed effect. A sample's score is the sum of its effects, scaled to a
variance of about 1, and every label is a function of that score.
"""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, cycle, pairwise
from operator import mul
from random import Random
from typing import Any

from psdesc._core.catalog.workers import TAG_VARIABLE
from psdesc._model.graph import Variable, needed_for
from psdesc._model.model import Program
from psdesc._run.data.batches import Batch, Data, FeedValues, Sequences, sequences_of
from psdesc._run.data.feed_uses import FeedUse, Kind, feed_uses

VOCABULARY = 20
"""Ids per slot: few, so that each recurs often enough to pass an `embedx_threshold` in a short run."""
FIELDS = 32
"""The most columns of one feed that get ids of their own."""
OPEN_SIZE = 4
"""For an axis whose size the program leaves open."""
LONGEST_SEQUENCE = 3
_LABELS: tuple[Kind, ...] = ("show_click", "binary", "sign", "class", "distribution", "target")
_CLASS_BORDERS = (0.3, 0.9, 1.5)
"""Classes are uneven, as clicks are, so that a model has something to learn from its first step."""


@dataclass
class _Feed:
    name: str
    kind: Kind
    whole: bool
    rows: int | None
    """Of a feed whose first axis is fixed."""
    width: int
    last_axis: int
    sequences: Sequences | None
    choices: list[list[int]] = field(default_factory=list)
    """The values of whole-number feeds; columns take turns at the lists."""
    effects: dict[int, float] = field(default_factory=dict)
    weights: list[float] = field(default_factory=list)
    """Of each column of a numeric feature."""
    centres: list[float] = field(default_factory=list)
    span: tuple[float, float] | None = None
    """Where the values of a numeric feature lie, if the program confines them."""
    border: float = 0.5
    """The score above which a binary label is 1."""


def synthetic_data(program: Program, seed: int, *, within_rows: bool = False) -> Data:
    """`within_rows` keeps every id below its table's declared rows, as geo mode on Paddle needs."""
    variables = program.fed_variables
    uses, sequences = feed_uses(program, variables), sequences_of(program, variables)
    feeds = [_describe(var, uses[var.name], sequences.get(var.name)) for var in variables]
    feeds.sort(key=lambda feed: feed.name)
    _choose_ids([feed for feed in feeds if feed.kind == "ids"], uses, seed, within_rows)
    for feed in feeds:
        feed.choices = feed.choices or [_whole_numbers(feed, uses[feed.name])]
    needed = needed_for(program.blocks, program.losses).names
    _choose_effects([feed for feed in feeds if feed.name in needed], seed)
    # Later labels are rarer, as conversions are beside clicks.
    for feed, border in zip((feed for feed in feeds if feed.kind == "binary"), cycle((0.5, 0.7, 0.9))):
        feed.border = border
    return _Synthetic(feeds, seed)


def _describe(var: Variable, use: FeedUse, sequences: Sequences | None) -> _Feed:
    inner = [OPEN_SIZE if size < 0 else size for size in var.shape[1:]]
    rows = None if var.lod_level or var.shape[:1] == (-1,) else math.prod(var.shape[:1])
    use.computed |= var.dtype != "int64"
    whole = "float" not in var.dtype
    feed = _Feed(var.name, use.kind, whole, rows, math.prod(inner), math.prod(inner[-1:]), sequences)
    low, high = use.bounds
    if math.isfinite(high - low):
        feed.span = (max(low, -1), min(high, 1)) if low < 1 and high > -1 else (low, high)
    return feed


def _choose_ids(feeds: Sequence[_Feed], uses: dict[str, FeedUse], seed: int, within_rows: bool) -> None:
    """Spread over the whole range, so that every server gets some. Slots share none, if there is room."""
    by_limit: dict[int, list[_Feed]] = {}
    for feed in feeds:
        use = uses[feed.name]
        bounded = within_rows or use.computed or use.limit is not None
        limits = [limit for limit in (use.limit, use.hashed_limit) if limit and bounded]
        if use.computed:
            # What a float32 holds exactly. Hashed tables often declare a single row.
            limits = [2**24, *(limit for limit in limits if within_rows or limit == use.limit)]
        by_limit.setdefault(min(limits, default=2**63 - 1), []).append(feed)
    for limit, group in by_limit.items():
        rng = Random(f"{seed}/ids/{limit}")
        columns = [(feed, column) for feed in group for column in range(min(feed.width, FIELDS))]
        # PSLib reads id 0 as padding.
        avoided = {0}.union(*(uses[feed.name].padding for feed in group))
        drawn = rng.sample(range(limit), min(limit, VOCABULARY * len(columns) + len(avoided)))
        ids = [x for x in drawn if x not in avoided or limit <= 2] or drawn
        share = min(VOCABULARY, len(ids) // max(1, len(columns)))
        for index, (feed, _) in enumerate(columns):
            own = ids[index * share : (index + 1) * share]
            feed.choices.append(own if share > 1 else ids[:VOCABULARY])


def _whole_numbers(feed: _Feed, use: FeedUse) -> list[int]:
    if feed.kind == "tag":
        # PSLib files the default branch's table under the tag -1.
        return [*use.tags, -1 if feed.name == TAG_VARIABLE and -1 not in use.tags else max(use.tags) + 1]
    if feed.kind == "class":
        classes = use.limit or 2
        count = min(classes, len(_CLASS_BORDERS) + 1)
        return [index * (classes - 1) // max(1, count - 1) for index in range(count)]
    if feed.kind == "length":
        longest = use.limit - 1 if use.limit else OPEN_SIZE
        return [longest, *range(1, min(longest, VOCABULARY))]
    return [int(x) for x in use.examples if feed.whole and abs(x) < 2**53] or [1, 2, 3]


def _choose_effects(feeds: Sequence[_Feed], seed: int) -> None:
    slots = [feed for feed in feeds if feed.kind == "ids" or (feed.kind == "feature" and feed.whole)]
    numeric = [feed for feed in feeds if feed.kind == "feature" and not feed.whole and feed.width]
    numeric_variance = max(1, len(slots) / 4) if numeric else 0
    spread = math.sqrt(len(slots) + numeric_variance)
    unlabelled = not any(feed.kind in _LABELS for feed in feeds)
    for feed in slots:
        rng = Random(f"{seed}/effects/{feed.name}")
        for ids in feed.choices:
            # Evenly spaced, so that the share of each label is the same for every seed.
            steps = [math.sqrt(3) * ((2 * i + 1) / len(ids) - 1) / spread for i in range(len(ids))]
            feed.effects.update(zip(ids, rng.sample(steps, len(ids)), strict=True))
    for feed in numeric:
        rng = Random(f"{seed}/effects/{feed.name}")
        size = math.sqrt(3 * numeric_variance / len(numeric)) / spread
        feed.weights = [rng.choice((-size, size)) for _ in range(feed.width)]
        if unlabelled:
            # A ranking loss can only fall if its positive and negative inputs differ.
            feed.centres = [rng.choice((-0.5, 0.5)) for _ in range(feed.width)]


@dataclass
class _Synthetic:
    feeds: list[_Feed]
    seed: int

    def batch(self, size: int, index: int) -> Batch:
        rng = Random(f"{self.seed}/batch/{index}")
        groups: dict[str, list[int]] = {}
        scores = [0.0] * size
        batch = {}
        for feed in sorted(self.feeds, key=lambda feed: feed.kind in _LABELS):
            rows = [1] * (size if feed.rows is None else feed.rows)
            if feed.sequences:
                group, length = feed.sequences
                if group not in groups:
                    groups[group] = rng.choices(
                        [length] if length else range(1, LONGEST_SEQUENCE + 1), k=size
                    )
                rows = groups[group]
            values: list[Any]
            if feed.kind in _LABELS:
                values = [x for count, score in zip(rows, cycle(scores)) for x in _label(feed, score) * count]
            else:
                values = _inputs(feed, sum(rows), rng, index)
            lengths = [count * feed.width for count in rows]
            if feed.rows in (None, size) and (feed.effects or feed.weights):
                scores = _with_effects(scores, feed, values, lengths)
            if feed.span:
                values = [_within(feed.span, value) for value in values]
            batch[feed.name] = FeedValues(values if feed.whole else list(map(float, values)), lengths)
        return batch


def _inputs(feed: _Feed, rows: int, rng: Random, index: int) -> list[Any]:
    count, random = rows * feed.width, rng.random
    if not count or feed.kind == "show":
        return [1] * count
    if feed.kind == "tag":
        # One tag per batch. Batches in a row, and every n-th batch, both go through all of them.
        tags = feed.choices[0]
        return [tags[(index + index // len(tags)) % len(tags)]] * count
    if feed.kind == "mask":
        return [int(cell % feed.width == 0 or random() < 0.8) for cell in range(count)]
    if feed.kind == "positive" and not feed.whole:
        return [0.5 + random() for _ in range(count)]
    if feed.kind == "feature" and not feed.whole:
        return [2 * random() - 1 + centre for centre in (feed.centres or [0.0] * feed.width) * rows]
    values: list[Any] = [0] * count
    for column, choices in zip(range(feed.width), cycle(feed.choices)):
        values[column :: feed.width] = rng.choices(choices, k=rows)
    if feed.kind == "length":
        # A mask without `maxlen` is as wide as the batch's longest sequence.
        values[0] = feed.choices[0][0]
    return values


def _within(span: tuple[float, float], value: float) -> float:
    """Moves a value from [-1, 1] there, and keeps it off the ends, which rounding could pass."""
    low, high = span
    return low + (high - low) * min(0.999, max(0.001, (value + 1) / 2))


def _with_effects(scores: list[float], feed: _Feed, values: list[Any], lengths: list[int]) -> list[float]:
    if feed.effects:
        terms = list(map(feed.effects.__getitem__, values))
    else:
        terms = list(map(mul, values, cycle(feed.weights)))
    if len(terms) == len(scores):
        return [score + term for score, term in zip(scores, terms, strict=True)]
    spans = pairwise(accumulate(lengths, initial=0))
    return [
        score + sum(terms[start:end]) / math.sqrt(end - start)
        for score, (start, end) in zip(scores, spans, strict=True)
    ]


def _label(feed: _Feed, score: float) -> list[Any]:
    """One row."""
    if feed.kind == "target":
        return [0.5 + 0.5 * score] * feed.width
    if feed.kind == "binary":
        return [int(score > feed.border)] * feed.width
    if feed.kind == "sign":
        return [1 if score > feed.border else -1] * feed.width
    if feed.kind == "show_click":
        return [1, int(score > feed.border), *[0] * feed.width][: feed.width]
    rank = bisect(_CLASS_BORDERS, score)
    if feed.kind == "class":
        return [feed.choices[0][min(rank, len(feed.choices[0]) - 1)]] * feed.width
    return [int(cell % feed.last_axis == min(rank, feed.last_axis - 1)) for cell in range(feed.width)]
