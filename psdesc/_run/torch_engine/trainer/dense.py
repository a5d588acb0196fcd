"""A trainer's dense variables, and how each mode keeps them in step with the other trainers'."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from psdesc._core.catalog.ops import DATA_NORM_SUFFIXES
from psdesc._job.trainer import DenseUse, Trainer
from psdesc._run.torch_engine.client import Client, Pending
from psdesc._run.torch_engine.trainer.optimizers import STATES, TrainerOptimizer

Gradients = Mapping[str, Tensor]
"""By variable. One that is absent is zero."""


class Dense:
    """Async and heter: gradients go to the servers, and weights come back."""

    sums_statistics = True
    """Whether the "gradients" of `data_norm` are added to its running sums."""
    drifts = False
    """Whether a copy is the servers' values only up to rounding."""

    def __init__(self, client: Client, values: dict[str, Tensor], trainers: Sequence[Trainer]) -> None:
        self.client, self.values, self.trainers = client, values, trainers
        self.uses = list(dict.fromkeys(use for trainer in trainers for use in trainer.dense))
        self._steps = 0

    def start(self) -> None:
        """The first trainer's values replace the servers', and then the other trainers'."""
        for use in self.uses if self.client.link.rank == 0 else ():
            self.client.set_dense(_id(use), self.flat(use))
        self._pull(self.uses)

    def begin_pass(self, trainer: Trainer) -> None:
        self._steps = 0
        self._pull(trainer.first_pulls)

    def update(self, trainer: Trainer, gradients: Gradients, batch_size: int, tag: int | None) -> None:
        """`tag` is the batch's `cond_tag`."""
        for use in trainer.pushes:
            if (
                tag is None
                or use.table_id not in trainer.tags.values()
                or trainer.tags.get(tag) == use.table_id
            ):
                self._push(
                    use,
                    self._flat_gradient(
                        use,
                        _scaled(
                            gradients, trainer.desc.scale_datanorm if trainer.job.pslib else -1, batch_size
                        ),
                    ),
                )
        self._steps += 1
        if self._steps % trainer.pull_period:
            self.client.flush()
        elif self.client.has_dense_news():
            self._pull(trainer.pulls)

    def exchange(self, trainer: Trainer) -> None:
        """Geo: ends with a flush."""

    def end_pass(self, trainer: Trainer) -> None:
        """The pull that is due next, if the pass was long enough for any."""
        if self._steps >= trainer.pull_period:
            self._pull(trainer.pulls)

    def held(self, uses: Sequence[DenseUse]) -> list[Tensor]:
        """The true values, on the CPU."""
        return [pending.get().cpu() for pending in self._request(uses)]

    def copy(self, use: DenseUse) -> Tensor:
        """What this trainer takes the true values to be."""
        return self.flat(use)

    def state(self) -> dict[str, Any]:
        """What no server holds."""
        served = {name for use in self.uses if use.table_id is not None for name in use.names}
        return {name: value.detach().clone() for name, value in self.values.items() if name not in served}

    def restore(self, state: Mapping[str, Any]) -> None:
        """After the servers have loaded a checkpoint."""
        for name, value in self.values.items():
            if name in state and state[name].shape == value.shape:
                value.detach().copy_(state[name])
        self._pull([use for use in self.uses if use.table_id is not None])

    def flat(self, use: DenseUse) -> Tensor:
        return torch.cat([self.values[name].detach().flatten().float() for name in use.names])

    def sizes(self, use: DenseUse) -> list[int]:
        return [self.values[name].numel() for name in use.names]

    def _flat_gradient(self, use: DenseUse, gradients: Gradients) -> Tensor:
        parts = (gradients[n] if n in gradients else torch.zeros_like(self.values[n]) for n in use.names)
        return torch.cat([part.flatten().float() for part in parts])

    def _assign(self, use: DenseUse, flat: Tensor) -> None:
        flat = flat.to(self.values[use.names[0]].device)
        for name, part in zip(use.names, flat.split(self.sizes(use)), strict=True):
            self.values[name].detach().copy_(part.view(self.values[name].shape))

    def _push(self, use: DenseUse, gradient: Tensor) -> None:
        self.client.push_dense(_id(use), gradient)

    def _request(self, uses: Sequence[DenseUse]) -> list[Pending[Tensor]]:
        requests = [self.client.pull_dense(_id(use), sum(self.sizes(use))) for use in uses]
        self.client.flush()
        return requests

    def _pull(self, uses: Sequence[DenseUse]) -> None:
        for use, pending in zip(uses, self._request(uses), strict=True):
            if use.names:
                self._assign(use, pending.get())


class SyncDense(Dense):
    """The trainers' mean gradient is pushed once, and applied when all have reached the barrier."""

    def update(self, trainer: Trainer, gradients: Gradients, batch_size: int, tag: int | None) -> None:
        for use in trainer.pushes:
            mean = self.client.all_reduce(self._flat_gradient(use, gradients) * self.client.share)
            if self.client.link.rank == 0:
                self._push(use, mean)
        self.client.barrier(trainer.job.barrier_id)
        self._steps += 1
        self._pull(trainer.pulls)


class _Optimized(Dense):
    """The trainer runs the optimizer."""

    sums_statistics = False

    def __init__(
        self,
        client: Client,
        values: dict[str, Tensor],
        trainers: Sequence[Trainer],
        optimizer: TrainerOptimizer,
    ) -> None:
        super().__init__(client, values, trainers)
        self.optimizer = optimizer
        self._own = [{"moments": torch.stack([torch.zeros_like(self.flat(h))] * STATES)} for h in self.uses]
        self._updates = 0

    def _descend(self, use: DenseUse, gradient: Tensor) -> Tensor:
        weights, sizes = self.flat(use), self.sizes(use)
        vectors = (vector.split(sizes, -1) for vector in (weights, self._own_of(use)["moments"], gradient))
        for name, *parts in zip(use.names, *vectors, strict=True):
            self.optimizer.descend(name, self._updates, *parts)
        return weights

    def _own_of(self, use: DenseUse) -> dict[str, Tensor]:
        return self._own[self.uses.index(use)]

    def begin_pass(self, trainer: Trainer) -> None:
        """Nothing pulls in these modes."""

    def state(self) -> dict[str, Any]:
        own = [{name: value.clone() for name, value in own.items()} for own in self._own]
        return {"values": super().state(), "own": own, "updates": self._updates}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._updates = state.get("updates", 0)
        for own, saved in zip(self._own, state.get("own", ()), strict=False):
            if saved["moments"].shape == own["moments"].shape:
                own.update(
                    {name: value.to(own["moments"].device, copy=True) for name, value in saved.items()}
                )
        super().restore(state.get("values", {}))


class ReplicatedDense(_Optimized):
    """Gpubox: no server holds dense variables, and every trainer applies the mean gradient."""

    def start(self) -> None:
        """All trainers draw the same start values."""

    def update(self, trainer: Trainer, gradients: Gradients, batch_size: int, tag: int | None) -> None:
        self._updates += 1
        self.client.flush()
        for use in trainer.pushes:
            mean = self.client.all_reduce(self._flat_gradient(use, gradients) * self.client.share)
            self._assign(use, self._descend(use, mean))

    def held(self, uses: Sequence[DenseUse]) -> list[Tensor]:
        first: list[Tensor] = self.client.all_gather([self.flat(use).cpu() for use in uses])[0]
        return first


class GeoDense(_Optimized):
    """A trainer sends its share of what it is ahead of the servers, and takes over what the others sent."""

    drifts = True

    def start(self) -> None:
        self.client.barrier(self.trainers[0].job.barrier_id)
        super().start()

    def update(self, trainer: Trainer, gradients: Gradients, batch_size: int, tag: int | None) -> None:
        self._updates += 1
        for use in trainer.pushes:
            super()._assign(use, self._descend(use, self._flat_gradient(use, gradients)))

    def exchange(self, trainer: Trainer) -> None:
        for use in trainer.pushes:
            own = self._own_of(use)
            ahead = self.flat(use) - own["seen"]
            self.client.push_dense(_id(use), ahead * self.client.share, queued=False)
            own["ahead"] = ahead * (1 - self.client.share)
        self._pull(trainer.dense)

    def copy(self, use: DenseUse) -> Tensor:
        return self.flat(use) - self._own_of(use).get("ahead", 0)

    def _assign(self, use: DenseUse, flat: Tensor) -> None:
        own = self._own_of(use)
        own["seen"] = flat.to(own["moments"].device)
        super()._assign(use, own["seen"] + own.get("ahead", 0))


def _id(use: DenseUse) -> int:
    assert use.table_id is not None
    return use.table_id


def _scaled(gradients: Gradients, epsilon: float, batch_size: int) -> Gradients:
    """`scale_datanorm` makes a batch's statistics count as one sample's."""
    if epsilon < 0:
        return gradients
    scaled, floor = dict(gradients), batch_size * epsilon
    for name, gradient in gradients.items():
        if name.endswith(DATA_NORM_SUFFIXES[-1]):
            scaled[name] = (gradient - floor) / batch_size + floor
        elif name.endswith(DATA_NORM_SUFFIXES):
            scaled[name] = gradient / batch_size
    return scaled
