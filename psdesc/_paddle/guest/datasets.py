"""Batches, as an `InMemoryDataset` reads them and as an executor is fed them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from psdesc._paddle.guest.plan import Feed
from psdesc._paddle.guest.tables import CPU

_FILE = "samples.txt"


def fill(tensor: Any, feed: Feed) -> Any:
    tensor.set(np.array(feed.values, feed.dtype).reshape(feed.shape), CPU)
    tensor.set_recursive_sequence_lengths(feed.lod)
    return tensor


def as_lines(batch: dict[str, Feed], slots: Sequence[str]) -> list[str]:
    """MultiSlot text."""
    columns = []
    for feed in (batch[name] for name in slots):
        whole = feed.dtype == "int64"
        words = [str(value % 2**64) if whole else f"{value:.9g}" for value in feed.values]
        counts = feed.lod[0] if feed.lod else [len(words) // feed.shape[0]] * feed.shape[0]
        ends = np.cumsum(counts)
        columns.append([f"{n} {' '.join(words[end - n : end])}" for n, end in zip(counts, ends)])
    return [" ".join(sample) + "\n" for sample in zip(*columns)]


def in_memory(
    lines: Iterable[str], slots: Sequence[Any], batch_size: int, threads: int, *, shared_out: bool
) -> Any:
    """Unless the lines are `shared_out` evenly, the first thread to ask gets them all."""
    with Path(_FILE).open("w") as file:
        file.writelines(lines)
    dataset = paddle.distributed.InMemoryDataset()
    threads = max(1, threads)  # Paddle meets the TrainerDesc's own number when it trains
    # With no command, Paddle reads the file itself.
    dataset.init(batch_size=batch_size, thread_num=threads, use_var=slots, pipe_command="")
    dataset.set_filelist([_FILE])
    dataset._prepare_to_run()
    # Loading fixes each thread's portion at one more than its share, which would cut batches apart.
    native = dataset.dataset
    native.set_thread_num(1)
    native.load_into_memory()
    native.set_thread_num(threads)
    if shared_out and threads > 1:
        native.dynamic_adjust_channel_num(1, False)
        native.dynamic_adjust_channel_num(threads, True)
        native.destroy_readers()
    return dataset
