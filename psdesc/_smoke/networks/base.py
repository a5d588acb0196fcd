"""What every network does the same way, whether it runs ops or a PyTorch module."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor

from psdesc._base.errors import InputError
from psdesc._catalog.ops import LOOKUPS
from psdesc._program.graph import Op, needed_for
from psdesc._program.model import Program
from psdesc._smoke.network import Batch, Feed, FetchRows
from psdesc._smoke.networks.feeds import to_feeds
from psdesc._smoke.networks.rules import NEEDED_OP_SKIPPED
from psdesc._smoke.networks.start_values import initial_rows


class BaseNetwork(ABC):
    """Implements `psdesc._smoke.network.Network`."""

    def __init__(
        self, program: Program, served: Collection[str], skip_ops: Sequence[str], watch: Collection[str]
    ) -> None:
        self.watched: dict[str, Tensor] = {}
        self._program = program
        self._served = frozenset(served)
        self._watch = [name for name in watch if name in program.variables and name not in served]
        self._needed = needed_for(program.blocks, [*program.losses, *self._watch])
        self._fed = program.fed_variables
        self._state = [
            var
            for name, var in program.variables.items()
            if name in self._needed.names and var.persistable and not var.is_feed and name not in served
        ]
        self._without_gradient = self._apply_skip_ops(skip_ops)

    def _apply_skip_ops(self, skip_ops: Sequence[str]) -> set[Op]:
        """The ops whose backward op is skipped. A worker looks at the outermost block only."""
        without_gradient = set()
        for op in self._program.forward_ops if skip_ops else ():
            if op not in self._needed.ops or (op.type in LOOKUPS and op.input("W") in self._served):
                continue
            for entry in skip_ops:
                if entry in op.type:
                    table = f" of `{op.input('W')}`" if op.type in LOOKUPS else ""
                    message = (
                        f"The `skip_ops` entry `{entry}` matches the `{op.type}` operator{table}, whose "
                        "output the loss needs. Paddle's trainer would abort on a tensor that nothing wrote."
                    )
                    fix = (
                        "Make the embedding a sparse table, or keep the entry out of `skip_ops`."
                        if table
                        else "Remove the entry: it matches any operator whose type contains it."
                    )
                    raise InputError(NEEDED_OP_SKIPPED.finding(message, self._program.source(op), fix=fix))
                if entry in f"{op.type}_grad":
                    without_gradient.add(op)
        return without_gradient

    def initial_rows(self, table: str, ids: Tensor, seed: int) -> Tensor:
        return initial_rows(self._program, table, ids, seed)

    def feeds(self, batch: Batch, to: torch.device) -> dict[str, Feed]:
        return to_feeds([var for var in self._fed if var.name in batch], batch, to)

    @abstractmethod
    def initial_values(self, seed: int) -> dict[str, Tensor]: ...

    @abstractmethod
    def losses(
        self,
        feeds: Mapping[str, Feed],
        values: dict[str, Tensor],
        fetch_rows: FetchRows,
        *,
        training: bool = True,
    ) -> list[Tensor]: ...


def device_of(feeds: Mapping[str, Feed], values: Mapping[str, Tensor]) -> torch.device:
    for feed in feeds.values():
        return feed.values.device
    return next((value.device for value in values.values()), torch.device("cpu"))
