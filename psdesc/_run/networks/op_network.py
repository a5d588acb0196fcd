"""A Paddle program, run op by op."""

from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor

from psdesc._model.model import Program
from psdesc._run.networks.compiler import Compiler
from psdesc._run.networks.network import Feed, FetchRows, TorchNetwork, device_of
from psdesc._run.networks.node import DEVICE, FETCH_ROWS, LENGTHS, SEED
from psdesc._run.networks.scope import Scope
from psdesc._run.networks.start_values import initial_values


class OpNetwork(TorchNetwork):
    def __init__(
        self,
        program: Program,
        served: Mapping[str, str],
        skip_ops: Sequence[str],
        watch: Collection[str],
        training: bool,
    ) -> None:
        super().__init__(program, served, skip_ops, watch, training)
        compiler = Compiler(program, self._needed, self._served, self._without_gradient, training=training)
        compiler.graph.ragged.update({var.name: var.name + LENGTHS for var in self._fed if var.lod_level})
        self._run = compiler.block(0)
        written = {name for op in self._needed.ops for name in op.output_names}
        self._updated = [var.name for var in self.state if var.name in written]
        self._frozen = [var.name for var in self.state if var.stop_gradient]

    def initial_values(self, seed: int, without: Collection[str] = ()) -> dict[str, Tensor]:
        return initial_values(self._program, [var for var in self.state if var.name not in without], seed)

    def losses(
        self,
        feeds: Mapping[str, Feed],
        values: dict[str, Tensor],
        fetch_rows: FetchRows,
        *,
        measuring: bool = False,
    ) -> list[Tensor]:
        scope = Scope(
            {
                **values,
                DEVICE: device_of(feeds, values),
                FETCH_ROWS: fetch_rows,
                SEED: getattr(feeds, "seed", 0),
            }
        )
        for name, feed in feeds.items():
            scope[name] = feed.values
            if feed.lengths is not None:
                scope[name + LENGTHS] = feed.lengths
        for name in self._frozen:
            scope[name] = values[name].detach()
        for name in self._updated:
            # The backward pass may need the value that is overwritten below.
            scope[name] = scope[name].clone()
        self._run(scope)
        if self._updated and not measuring:
            with torch.no_grad():
                for name in self._updated:
                    values[name].copy_(scope[name].reshape(values[name].shape))
        self.watched = {name: value for name in self._watch if (value := scope.find(name)) is not None}
        # Paddle starts the backward pass from ones, whatever the loss's shape.
        return [scope[name].sum().to(scope[DEVICE]) for name in self._program.losses]
