"""What the host tells the roles. Both sides import this; it travels as a pickle in the run's own folder."""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any, NamedTuple

SURVEY = "survey"
"""The role that only reports what this Paddle and this machine can do."""
EXPORT = "the process that builds the model"
"""The role that builds a PaddleRec model."""
CRASH_FILE = "crash.txt"
"""The Python stack of an export that Paddle crashed, as `faulthandler` writes it."""
GIVEN_CHECKPOINT, OWN_CHECKPOINT, SNAPSHOT = "given", "saved", "snapshot.npz"
"""Names in the run's folder. Paddle pastes paths into shell commands, so it only ever sees these."""
JOINING = "joining the servers"
LOCK_STEPS = 20
"""So many steps are taken one at a time, each with a flush. Any others run freely."""
_FILE = "plan.pickle"
_PROTOCOL = 4


class ProgramPart(NamedTuple):
    """A main or a startup program."""

    desc: bytes | None
    variables: list[dict[str, Any]]
    """To be declared in it: the fields of `graph.Variable`."""
    ops: list[dict[str, Any]]
    """To be appended to it: `type`, `inputs`, `outputs` and `attrs`."""


class FeedPlan(NamedTuple):
    values: list[int] | list[float]
    dtype: str
    shape: list[int]
    lod: list[list[int]]
    """For each ragged level, the length of each sequence."""


class ProgramPlan(NamedTuple):
    main: ProgramPart
    """With backward and optimizer ops if the plan is `minimized`, and else without."""
    startup: ProgramPart
    losses: list[str]
    trained: list[str]
    frozen: list[str]
    at_rate_zero: list[str]
    """Trained in name only, in geo mode."""
    statistics: list[str]
    """The variables of `data_norm` layers, to which servers add the gradient."""
    pushed_counters: dict[int, int]
    """By sparse table, how many columns of a row's gradient are show and click."""
    counter_misfits: dict[int, tuple[str, str]]
    """By sparse table, why its accessor cannot take such a gradient, and the fix."""
    popularity: tuple[float, float]
    """The shows and clicks that a probe gives a fresh row."""
    batch_size: int
    slots: list[str]
    """The feeds that a dataset can carry."""
    batches: list[list[dict[str, FeedPlan]]]
    """By trainer and step. A longer run goes round, and the loss is measured on the first `LOCK_STEPS`."""
    trainer_desc: str | None
    sub_block_at: tuple[Any, ...] | None


class TablePlan(NamedTuple):
    """A table as the worker's descriptor has it."""

    key: str
    counters: int
    pull_width: int
    width_at: tuple[Any, ...]
    dense_block: int
    probe_keys: list[int]
    """Ids that no batch holds, two for each server that has a shard."""
    bounds: dict[str, list[float]]
    """By part, those that no weight should lie on."""
    geo_shape: tuple[int, int]


class ClusterPlan(NamedTuple):
    server_texts: list[str]
    worker_text: str
    tables: dict[int, TablePlan]
    programs: list[ProgramPlan]
    trainers: int
    geo_step: int
    """0 in async mode."""
    local_sparse: list[str]
    remote_sparse: list[str]
    """Both empty, unless a geo job has served tables too."""
    minimized: bool
    """Whether the programs hold what the user's `minimize` added. If not, this optimizer adds its own."""
    optimizer_class: str
    optimizer_arguments: dict[str, float]
    seed: int
    steps: int
    """The first ones, up to `LOCK_STEPS` of them one at a time."""
    pass_ends: list[int]
    """The steps at which free-running passes end, after those."""
    start_values: dict[str, list[float]]
    loads: bool
    saves: bool
    ports: tuple[int, ...] = ()
    """One for each server."""
    reloading: bool = False
    """The second cluster, which only loads what the first one saved."""


class ExportPlan(NamedTuple):
    folder: str
    config: dict[str, Any]
    files: tuple[str, str]
    """Where the main and the startup program go, in the run's folder."""
    feed_calls: int
    """How often the trainer calls `create_feeds`."""


def write_input(folder: Path, plan: ClusterPlan | ExportPlan) -> None:
    (folder / _FILE).write_bytes(pickle.dumps(plan, _PROTOCOL))


def read_input(folder: Path) -> Any:
    return pickle.loads((folder / _FILE).read_bytes())
