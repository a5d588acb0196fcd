"""What the user says about a change, and where each parameter of the new job comes from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from psdesc._checkpoint.migration.matching.trace import INITIAL, Indexes
from psdesc._checkpoint.migration.parameters import Parameter
from psdesc._core.findings import Finding

if TYPE_CHECKING:
    from psdesc._checkpoint.storage import StoredPath


@dataclass(frozen=True, kw_only=True)
class Hints:
    """The options of `migrate` that bear on where weights go."""

    renames: Mapping[str, str]
    resets: Sequence[str]
    features: Mapping[str, str]
    same_order: bool
    vectors: Mapping[str, "StoredPath"]


class Move(NamedTuple):
    """How one parameter of the new job is filled. Several may go on from one old embedding."""

    new: Parameter
    old: Parameter | None = None
    places: Indexes | None = None
    """For each weight, its old place or how it starts. None for an embedding and a whole dense table."""
    start: int = INITIAL
    """What an embedding's new columns start as."""
    noise: float = 0
    """How far off zero its new zeros start, since no gradient would reach them there."""
    vectors: "StoredPath | None" = None
    by_position: bool = False


@dataclass
class Placement:
    """What becomes of each parameter of both jobs. An error among the findings is a refusal."""

    moves: dict[str, Move] = field(default_factory=dict)
    lost: list[Parameter] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    """What `--reset` would have to name."""
    proven: bool = False
    """The two programs were shown to compute the same."""


def is_unmoved(move: Move) -> bool:
    """Whether each weight has the place that it had."""
    if move.old is None or move.vectors or move.old.shape[-1:] != move.new.shape[-1:]:
        return False
    if move.places is None:
        return move.old.shape == move.new.shape or move.old.kind == move.new.kind == "sparse"
    return move.old.shape == move.new.shape and np.array_equal(move.places, np.arange(move.places.size))
