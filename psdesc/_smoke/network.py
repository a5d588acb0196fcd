"""What an engine needs of a model: batches of data, and a loss to differentiate."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from psdesc._program.model import Lookup

if TYPE_CHECKING:
    from torch import Tensor, device


class FeedValues(NamedTuple):
    """One feed over a batch, as MultiSlot text holds it. Plain lists, since one engine has no torch."""

    values: list[int] | list[float]
    lengths: list[int]
    """How many of the values belong to each sample."""


Batch = Mapping[str, FeedValues]


class Data(Protocol):
    def batch(self, size: int, index: int) -> Batch:
        """The same samples for the same arguments, in any process."""


class Feed(NamedTuple):
    """One feed on the device, in the shape that the program declares."""

    values: "Tensor"
    lengths: "Tensor | None"
    """For a ragged feed, the rows of each sample."""


FetchRows = Callable[[Sequence[tuple[Lookup, "Tensor"]]], Sequence["Tensor"]]
"""Given lookups and the flat int64 ids of each, the rows of each: [len(ids), width of the table].

A network asks for as many lookups at once as it can. It zeroes the rows of `padding_idx` itself.
"""


class Network(Protocol):
    """One program, runnable in torch. The engine holds all state."""

    def initial_values(self, seed: int) -> dict[str, "Tensor"]:
        """Every persistable variable that the loss reads, but the served tables, on the CPU."""

    def initial_rows(self, table: str, ids: "Tensor", seed: int) -> "Tensor":
        """Start values of a served table that trainers hold (geo). A row depends on its id and the seed."""

    def feeds(self, batch: Batch, to: "device") -> dict[str, Feed]: ...

    def losses(
        self,
        feeds: Mapping[str, Feed],
        values: dict[str, "Tensor"],
        fetch_rows: FetchRows,
        *,
        training: bool = True,
    ) -> list["Tensor"]:
        """One scalar per loss of the program.

        Their backward pass gives Paddle's gradients, including those that are no derivative: show and click
        from `cvm`, batch statistics from `data_norm`. Running statistics in `values` are updated in training.
        """
