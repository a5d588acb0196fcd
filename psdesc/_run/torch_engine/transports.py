"""How encoded messages travel between two processes: through pipes on one machine, and over gloo between."""

import contextlib
import fcntl
import os
import select
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from psdesc._core.limits import MIB
from psdesc._run.torch_engine.wire import PREFIX

Transport = Callable[[Mapping[int, bytearray], Sequence[int]], list[bytearray]]
"""Sends a message to some ranks, and at the same time receives one from each of some others."""


class Pipes:
    """Named ones, in the run's folder. Over gloo, a small job takes half as long again."""

    def __init__(self, folder: Path, rank: int) -> None:
        self._folder, self._rank = folder, rank
        self._ends: dict[tuple[int, int], int] = {}

    def _pipe(self, sender: int, receiver: int) -> int:
        if (sender, receiver) not in self._ends:
            path = self._folder / f"pipe-{sender}-{receiver}"
            with contextlib.suppress(FileExistsError):
                os.mkfifo(path, 0o600)
            # For both directions, so that it opens at once. The supervisor tells of a peer's death.
            self._ends[sender, receiver] = os.open(path, os.O_RDWR | os.O_NONBLOCK)
            if sys.platform == "linux":
                with contextlib.suppress(PermissionError):  # past the user's quota, it stays at 64 KiB
                    fcntl.fcntl(self._ends[sender, receiver], fcntl.F_SETPIPE_SZ, MIB)
        return self._ends[sender, receiver]

    def __call__(self, outgoing: Mapping[int, bytearray], sources: Sequence[int]) -> list[bytearray]:
        unsent = {self._pipe(self._rank, peer): memoryview(message) for peer, message in outgoing.items()}
        buffers = {self._pipe(peer, self._rank): bytearray(PREFIX.size) for peer in sources}
        unfilled = {pipe: memoryview(buffer) for pipe, buffer in buffers.items()}
        while unsent or unfilled:
            readable, writable, _ = select.select(unfilled, unsent, [])
            for pipe in writable:
                if rest := (rest := unsent.pop(pipe))[os.write(pipe, rest) :]:
                    unsent[pipe] = rest
            for pipe in readable:
                if rest := (rest := unfilled.pop(pipe))[os.readv(pipe, [rest]) :]:
                    unfilled[pipe] = rest
                elif len(buffers[pipe]) == PREFIX.size:
                    buffers[pipe] = _whole(buffers[pipe])
                    unfilled[pipe] = memoryview(buffers[pipe])[PREFIX.size :]
        return list(buffers.values())


def _whole(start: bytearray) -> bytearray:
    """Room for the message that begins so."""
    length, _ = PREFIX.unpack_from(start)
    buffer = bytearray(length)
    buffer[: len(start)] = start
    return buffer


def over_gloo(outgoing: Mapping[int, bytearray], sources: Sequence[int]) -> list[bytearray]:
    """A receiver must know the length beforehand, so a message's prefix goes first."""

    def view(buffer: bytearray) -> Any:
        return torch.frombuffer(buffer, dtype=torch.uint8)

    starts = [bytearray(PREFIX.size) for _ in sources]
    arriving: list[Any] = [dist.irecv(view(start), peer) for start, peer in zip(starts, sources, strict=True)]
    pieces = [
        (peer, x) for peer, message in outgoing.items() for x in view(message).tensor_split([PREFIX.size])
    ]
    pending: list[Any] = [dist.isend(piece, peer) for peer, piece in pieces]
    buffers = []
    for peer, start, arrival in zip(sources, starts, arriving, strict=True):
        arrival.wait()
        buffers.append(_whole(start))
        pending.append(dist.irecv(view(buffers[-1])[PREFIX.size :], peer))
    for work in pending:
        work.wait()
    return buffers
