"""What an engine saw, in plain Python, and what the engines must agree on to see the same."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from psdesc._job.descriptors.tables import Table
from psdesc._run.learning import LossHistory

Part = Literal["dense", "embed", "embedx", "rows"]
"""`rows` are those of a geo table, or of an accessor without an `embed_w`."""


@dataclass(frozen=True, kw_only=True)
class Movement:
    """How some values of one table moved."""

    label: str
    """A noun phrase: "`fc.w_0` on server 1"."""
    table_id: int | None
    part: Part
    values: int
    """How many were looked at."""
    evidence: Literal["training", "probe"] = "training"
    """A probe is a known gradient, pushed on purpose."""
    still: int = 0
    """Those that had to move, and did not."""
    uphill: int = 0
    pinned: bool = False
    """The still ones lie on `weight_bounds`."""
    cause: str | None = None
    """A clause that says why, where the engine knows."""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Two sets of values that must be equal."""

    label: str
    table_id: int | None
    values: int
    different: int


@dataclass(kw_only=True)
class Observations:
    """A list that is None was not looked at; `skipped` may say why, by the name of the check."""

    device: str
    processes: tuple[int, int]
    """Servers and trainers."""
    losses: list[float]
    """The curve."""
    histories: list[LossHistory]
    """One for each program."""
    loss_in_one_process: float | None = None
    """The sum of the programs' last losses, for the same model without fleet."""
    not_finite: list[str] = field(default_factory=list)
    """The labels of parameters with a NaN or an infinity."""
    movements: list[Movement] = field(default_factory=list)
    untrained: list[Movement] = field(default_factory=list)
    """Parts that the run never reached, each with its `cause`; warnings."""
    used_tables: list[int] = field(default_factory=list)
    frozen: list[Comparison] | None = None
    """Frozen parameters, against their start values."""
    copies: list[Comparison] | None = None
    """Trainers' copies, against the servers."""
    loaded: list[Comparison] | None = None
    """Values after a load, against the saved ones."""
    resumed: list[Comparison] | None = None
    """The end of a resumed run, against that of an unbroken one."""
    fewer_shards: list[tuple[int, int]] = field(default_factory=list)
    """Each `shard_num` that the run replaced, with its stand-in."""
    used_nccl: bool = False
    """Whether the trainers summed their gradients over NCCL."""
    skipped: dict[str, str] = field(default_factory=dict)
    assumptions: list[str] = field(default_factory=list)
    """Sentences on what the engine did not run as written; notes."""
    examples_per_s: float = 0.0
    """Of all trainers together, while training. The torch engine leaves out its first step."""

    @property
    def loss_before(self) -> float:
        return sum(history.losses[0] for history in self.histories)

    @property
    def loss_after(self) -> float:
        return sum(history.losses[-1] for history in self.histories)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Observations":
        values = {**data, "processes": tuple(data["processes"])}
        values["histories"] = [LossHistory(**entry) for entry in data["histories"]]
        for key in ("movements", "untrained"):
            values[key] = [Movement(**entry) for entry in data.get(key, ())]
        for key in ("frozen", "copies", "loaded", "resumed"):
            if data.get(key) is not None:
                values[key] = [Comparison(**entry) for entry in data[key]]
        return cls(**values)


CLICKED, ONLY_SHOWN = (1000.0, 500.0), (5000.0, 0.0)
"""The shows and clicks of the probe's ids. An `embedx_threshold` past their score is out of reach."""
_PINNED_SHARE = 0.1
_PINNED = "they lie on `weight_bounds`, so the steps are too long or the bounds too near"


def pinning_bounds(table: Table | None, part: Part) -> set[float]:
    """A bound of 0 is left out: weights start there."""
    rule = table.rule_of(part) if table and table.sparse_rules else None
    return set(rule.values.message.weight_bounds[:2] if rule and rule.values else ()) - {0.0}


def judge_pinning(movement: Movement, on_bounds: float) -> Movement:
    """`on_bounds` of its values lie on `pinning_bounds`. Another fault of the part goes first."""
    if on_bounds <= _PINNED_SHARE * movement.values or movement.still or movement.uphill:
        return movement
    return replace(movement, still=math.ceil(on_bounds), cause=_PINNED, pinned=True)
