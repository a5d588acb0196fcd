"""One program, ready to be trained: its network, its wiring and this trainer's batches."""

from collections.abc import Mapping

import torch
from torch import Tensor

from psdesc._smoke.data.sizes import batch_size
from psdesc._smoke.job import SmokeJob
from psdesc._smoke.network import Feed
from psdesc._smoke.networks import build_network
from psdesc._smoke.torch_engine.links import Link
from psdesc._smoke.torch_engine.wiring import wiring_of
from psdesc._smoke.torch_engine.wiring.pslib import TAG

_BATCHES, _MOST_BATCHES = 10, 20
"""A trainer goes round so many, by default and for given steps. The loss is compared on all of them."""


class Course:
    def __init__(self, job: SmokeJob, index: int, link: Link, device: torch.device) -> None:
        self.program = program = job.model.programs[index]
        self.wiring = wiring = wiring_of(job.descriptors, job.model, index)
        counts = [name for use in wiring.sparse.values() for name in (use.show, use.click) if name]
        watch = {*counts, *[TAG] * bool(wiring.tags)}
        self.network = build_network(program, wiring.sparse, skip_ops=wiring.skip_ops, watch=watch)
        self.batch_size = batch_size(program, job.batch_size)
        self.trained = [name for name in program.trained if name not in wiring.sparse]
        """The dense variables that get a gradient."""
        self.trained_tables = [
            name
            for name in wiring.sparse
            if not program.variables[name].stop_gradient
            and any(
                x.output in program.reached_by(loss)
                for x in program.lookups_by_table[name]
                for loss in program.losses
            )
        ]
        count = min(job.steps, _MOST_BATCHES) if job.steps else _BATCHES
        numbers = (step * link.trainers + link.rank for step in range(count))
        self.batches: list[Mapping[str, Feed]] = [
            self.network.feeds(job.data[index].batch(self.batch_size, number), device) for number in numbers
        ]

    def batch(self, step: int) -> Mapping[str, Feed]:
        return self.batches[step % len(self.batches)]

    def variable(self, name: str, feeds: Mapping[str, Feed]) -> Tensor:
        """A feed, or a watched variable of the last forward pass."""
        return (feeds[name].values if name in feeds else self.network.watched[name]).detach()
