"""Which old feature each column of a feed holds. No program says, so the user does."""

import math
import re
from collections.abc import Mapping

import numpy as np

from psdesc._checkpoint.migration.labels import one_sample
from psdesc._checkpoint.migration.matching.graph import Network
from psdesc._checkpoint.migration.matching.moves import Hints
from psdesc._checkpoint.migration.matching.resets import Resets, flags, require_name
from psdesc._checkpoint.migration.matching.rules import MIGRATION_ASSUMES
from psdesc._checkpoint.migration.matching.trace import Indexes
from psdesc._checkpoint.migration.rules import MIGRATION_LOSES
from psdesc._core.errors import cannot_run
from psdesc._core.findings import Finding, Location
from psdesc._core.wording import counted, listed

_NEW = "new"
_COLUMNS = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?")


def feature_places(old: Network, new: Network, hints: Hints, resets: Resets) -> Mapping[str, Indexes]:
    """By new feed whose columns change: for each value of a sample, its old place, or -1."""
    before = {hints.renames.get(name, name): var for name, var in old.feeds.items() if name not in resets}
    for name in hints.features:
        require_name("--features", name, [n for n in new.feeds if n in before], "a feed of both jobs")
    found = {}
    for name, var in new.feeds.items():
        was, now = one_sample(before.get(name, var).shape), one_sample(var.shape)
        if name not in hints.features and math.prod(was) == math.prod(now):
            continue
        was, now = (shape + (1,) * (max(len(was), len(now)) - len(shape)) for shape in (was, now))
        axis, *more = [axis for axis in range(len(now)) if was[axis] != now[axis]] or [len(now) - 1]
        at = next(graph.program.source(name) for graph in new.graphs if name in graph.readers)
        if more:
            message = f"The feed `{name}` changes along several axes, so its old values cannot be found."
            resets.refuse([before[name].name], message, at)
            continue
        if name in hints.features:
            columns = _parsed(name, hints.features[name], was[axis], now[axis])
            if dropped := sorted(set(range(was[axis])).difference(columns)):
                message = (
                    f"What was learned for the old columns {listed(dropped, '')} of `{name}` is given up."
                )
                resets.findings.append(MIGRATION_LOSES.finding(message, at, severity="warning"))
        else:
            columns = [column if column < was[axis] else -1 for column in range(now[axis])]
            resets.findings.append(_untold(name, was[axis], now[axis], at))
        places = np.arange(math.prod(was)).reshape(was).take(columns, axis)
        np.moveaxis(places, axis, 0)[np.array(columns) < 0] = -1
        found[name] = places.ravel()
    return found


def _parsed(name: str, text: str, had: int, has: int) -> list[int]:
    given, columns = f"`--features {name}={text}`", list[int]()
    for word in map(str.strip, str(text).split(",")):
        if word == _NEW:
            columns.append(-1)
            continue
        span = _COLUMNS.fullmatch(word)
        if not span or not int(span[1]) <= int(span[2] or span[1]) < had:
            fix = f"List old columns from 0 to {had - 1}, ranges of them, and `{_NEW}`, as in `0,{_NEW},1-3`."
            raise cannot_run(f"In {given}, `{word}` is no column of the old feed.", fix=fix)
        columns += range(int(span[1]), int(span[2] or span[1]) + 1)
    if len(columns) != has:
        raise cannot_run(f"{given} lists {counted(len(columns), 'column')}, and the new feed has {has:,}.")
    if len(set(columns) - {-1}) < len(columns) - columns.count(-1):
        raise cannot_run(f"{given} lists a column twice.", fix=f"Write `{_NEW}` for the copy.")
    return columns


def _untold(name: str, had: int, has: int, at: Location) -> Finding:
    change = f"The feed `{name}` goes from {counted(had, 'column')} to {has:,}"
    kept = "0" if min(had, has) == 1 else f"0-{min(had, has) - 1}"
    example = flags("features", [",".join([f"{name}={kept}", *[_NEW] * (has - had)])])
    if has < had:
        message = f"{change}, and the programs do not show which are gone."
        fix = f"List the old columns that stay, in their new order. If the last ones went, that is {example}."
        return MIGRATION_LOSES.finding(message, at, fix=fix, table=name)
    message = f"{change}. The old features are assumed to come first, and otherwise predictions are wrong."
    fix = f"Give the old column for each new one. What is assumed is {example}; move `{_NEW}` to where it is."
    return MIGRATION_ASSUMES.finding(message, at, fix=fix, table=name)
