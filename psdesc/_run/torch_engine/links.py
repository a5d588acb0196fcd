"""How processes talk: rounds between trainers and servers, and collectives among trainers."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor

from psdesc._processes.reporter import LostContactError, Reporter
from psdesc._run.torch_engine import wire
from psdesc._run.torch_engine.devices import Gpu
from psdesc._run.torch_engine.server import Request, Server
from psdesc._run.torch_engine.transports import Transport

_ROUND = math.inf
"""In place of a turn: it comes after all of them."""


class Link(Protocol):
    """A trainer's view of the cluster. Every call is collective: all trainers make it, in the same order."""

    rank: int
    trainers: int
    servers: int
    """Processes, all three."""
    used_nccl: bool

    def exchange(self, by_server: Sequence[Sequence[Request]], *, alone: bool) -> list[list[Any]]:
        """One round. Each server answers once it has heard from every trainer: a fan-in barrier.

        Reads may go `alone`, outside any round, since a trainer's batch decides how many of them it makes.
        Servers answer those turn by turn, and within a turn by rank. An empty one only takes its turn.
        """

    def all_gather(self, value: Any) -> list[Any]: ...

    def all_reduce(self, values: Tensor) -> Tensor:
        """The sum over the trainers, on the device of `values`."""


class LocalLink:
    """One trainer, with all servers in its own process."""

    rank, trainers, servers = 0, 1, 1
    used_nccl = False

    def __init__(self, server: Server) -> None:
        self.server = server

    def exchange(self, by_server: Sequence[Sequence[Request]], *, alone: bool) -> list[list[Any]]:
        return self.server.serve_round(by_server)

    def all_gather(self, value: Any) -> list[Any]:
        return [value]

    def all_reduce(self, values: Tensor) -> Tensor:
        return values


class ClusterLink:
    """In the process group, the trainers come first and the servers after them."""

    def __init__(
        self, servers: int, trainers: int, reporter: Reporter, transport: Transport, gpu: Gpu | None
    ) -> None:
        """NCCL is used if each trainer has a `gpu` of its own, even just one."""
        self.rank, self.servers, self.trainers, self._reporter = dist.get_rank(), servers, trainers, reporter
        self._transport = transport
        self._turn = 0
        """The exchanges that went alone since the last round."""
        gpus = set(self._gather(gpu and gpu.name, servers + trainers)[:trainers]) - {None}
        self.backend = "nccl" if len(gpus) == trainers and dist.is_nccl_available() else "gloo"
        self._sums_on = gpu.device if gpu and self.backend == "nccl" else torch.device("cpu")
        self._group, self.used_nccl = None, False
        if trainers > 1 or self.backend == "nccl":
            with self._talking():
                self._group = dist.new_group(list(range(trainers)), backend=self.backend)

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        self._reporter.waiting(True)
        try:
            yield
        except RuntimeError as error:
            raise LostContactError("it lost contact with another process") from error
        self._reporter.waiting(False)

    def _talk(self, outgoing: Mapping[int, object], sources: Sequence[int]) -> list[Any]:
        messages = {peer: wire.encode(value) for peer, value in outgoing.items()}
        with self._talking():
            buffers = self._transport(messages, sources)
        return [wire.decode(buffer) for buffer in buffers]

    def exchange(self, by_server: Sequence[Sequence[Request]], *, alone: bool) -> list[list[Any]]:
        self._turn = self._turn + 1 if alone else 0
        if alone and not any(by_server):
            return [[] for _ in by_server]
        peers = range(self.trainers, self.trainers + self.servers)
        turn = self._turn if alone else _ROUND
        messages = ([self._reporter.current_phase, turn, requests] for requests in by_server)
        return self._talk(dict(zip(peers, messages, strict=True)), peers)

    def all_gather(self, value: Any) -> list[Any]:
        return self._gather(value, self.trainers)

    def _gather(self, value: Any, processes: int) -> list[Any]:
        others = [peer for peer in range(processes) if peer != self.rank]
        values = self._talk(dict.fromkeys(others, value), others)
        return [*values[: self.rank], value, *values[self.rank :]]

    def all_reduce(self, values: Tensor) -> Tensor:
        if self._group is None:
            return values
        total = values.to(self._sums_on, copy=True)
        with self._talking():
            dist.all_reduce(total, group=self._group)
        self.used_nccl = self.backend == "nccl"
        return total.to(values.device)

    @torch.inference_mode()
    def serve(self, server: Server) -> None:
        """A server's whole life."""
        turns: dict[int, float] = {}
        arrived: dict[int, list[Request]] = {}
        replies: dict[int, object] = {}
        while server.running:
            awaited = [trainer for trainer in range(self.trainers) if trainer not in arrived]
            messages = self._talk(replies, awaited)
            self._reporter.phase(messages[0][0])
            for trainer, (_, turn, requests) in zip(awaited, messages, strict=True):
                turns[trainer], arrived[trainer] = turn, requests
            earliest = min(turns.values())
            due = {t: arrived.pop(t) for t in range(self.trainers) if turns[t] == earliest}
            if earliest == _ROUND:
                replies = dict(enumerate(server.serve_round(list(due.values()))))
            else:
                replies = {trainer: server.serve_round([own])[0] for trainer, own in due.items()}
        self._talk(replies, ())

    def share_result(self, result: object) -> Any:
        """The first trainer's result, for every process. None of them leaves before all have it."""
        if self.rank:
            (result,) = self._talk({}, [0])
        else:
            self._talk(dict.fromkeys(range(1, self.trainers + self.servers), result), ())
        with contextlib.suppress(RuntimeError):  # the quickest may be gone already
            dist.barrier()
        return result
