"""One program on one trainer: its datasets, training it by the TrainerDesc, and evaluating it on the side."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from itertools import chain, cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import paddle
from google.protobuf import text_format
from paddle.base.trainer_factory import TrainerFactory

from psdesc._core.catalog.ops import (
    BACKWARD,
    CLIP_SCOPE,
    GRADIENT_SUFFIX,
    LOSS,
    ONE_PS_LOOKUPS,
    SEND,
    SERVED_PUSH,
)
from psdesc._guest.fleet_job import MinimizedProgram, TableLayout
from psdesc._guest.guess import guess_loss
from psdesc._guest.plan import FeedPlan
from psdesc._guest.tables import CPU, new_tensor, set_values, values_of

if TYPE_CHECKING:
    from psdesc._guest.tables import Array


_FILE = "samples.txt"


def fill(tensor: Any, feed: FeedPlan) -> Any:
    tensor.set(np.array(feed.values, feed.dtype).reshape(feed.shape), CPU)
    tensor.set_recursive_sequence_lengths(feed.lod)
    return tensor


def _tensors(batch: dict[str, FeedPlan]) -> dict[str, Any]:
    return {name: fill(new_tensor(), values) for name, values in batch.items()}


def as_lines(batch: dict[str, FeedPlan], slots: Sequence[str]) -> list[str]:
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


_LOOKUP_GRADIENTS = [f"{op}_grad" for op in ONE_PS_LOOKUPS]


class Evaluation(NamedTuple):
    loss: float
    dense: dict[str, Array]
    """The gradient of each dense variable."""
    sparse: dict[str, tuple[Array, Array]]
    """For each table, every id that was looked up and the gradient of its row."""


class Training:
    def __init__(
        self, built: MinimizedProgram, rank: int, scope: Any, start_values: dict[str, list[float]]
    ) -> None:
        self.plan, self.main, self.scope = built.plan, built.main, scope
        self.batches = built.plan.batches[rank]
        self._rank = rank
        block = self.main.global_block()
        self._slots = [block.var(name) for name in self.plan.slots]
        self._lines = [as_lines(batch, self.plan.slots) for batch in self.batches]
        self._set_by_hand = [name for name in self.batches[0] if name not in self.plan.slots]
        for name in self._set_by_hand:
            block.var(name).persistable = True
        paddle.static.Executor(CPU).run(built.startup, scope=scope)
        for name, values in start_values.items():
            if name in self.plan.trained:
                set_values(scope, name, np.array(values, "float32").reshape(block.var(name).shape))
        self.desc = self._trainer_desc()

    @property
    def runs_freely(self) -> bool:
        """Whether a dataset can carry whole batches, so that a pass may have several."""
        return not self._set_by_hand

    def _trainer_desc(self) -> Any:
        trainer = TrainerFactory()._create_trainer(self.main._fleet_opt)
        desc = trainer.proto_desc
        if self.plan.trainer_desc is None:
            trainer._set_program(self.main)
            trainer._set_thread(1)
            trainer._set_infer(False)
            trainer._gen_trainer_desc()
        else:
            desc.Clear()
            text_format.Parse(self.plan.trainer_desc, desc)
        desc.mpi_rank = self._rank
        # A smoke run executes no command from a descriptor, and writes only in its own folder.
        desc.ClearField("dump_converter")
        desc.ClearField("user_define_dump_filename")
        if desc.dump_fields_path:
            desc.dump_fields_path = "dump"
        return desc

    def train_from_dataset(self, program: Any, dataset: Any, desc: Any) -> float:
        """Returns the seconds that it took."""
        executor = paddle.static.Executor(CPU)
        prepare = executor._prepare_trainer

        def prepare_with_desc(**arguments: Any) -> tuple[Any, Any]:
            scope, trainer = prepare(**arguments)
            trainer.proto_desc, trainer._gen_trainer_desc = desc, lambda: None
            return scope, trainer

        executor._prepare_trainer = prepare_with_desc
        began = time.perf_counter()
        executor.train_from_dataset(program, dataset, scope=self.scope)
        return time.perf_counter() - began

    def dataset_for(self, steps: range) -> Any:
        """One batch goes to one thread. Several are shared out, so their number must suit the threads."""
        index, threads = steps.start % len(self.batches), self.desc.thread_num
        for name in self._set_by_hand:
            fill(self.scope.var(name).get_tensor(), self.batches[index][name])
        lines = chain.from_iterable(islice(cycle(self._lines), index, index + len(steps)))
        return in_memory(lines, self._slots, self.plan.batch_size, threads, shared_out=len(steps) > 1)

    def idle_dataset(self, steps_per_thread: int) -> Any:
        threads = self.desc.thread_num
        lines = self._lines[0][:1] * (threads * steps_per_thread)
        return in_memory(lines, self._slots, 1, threads, shared_out=True)


class Evaluator:
    """The trainer's program without its pushes and optimizer, so that running it changes nothing.

    It has a scope of its own: `train_from_dataset` frees parts of its scope that an executor would still use.
    """

    def __init__(self, training: Training, built: MinimizedProgram, layout: TableLayout, seed: int) -> None:
        dense = [name for shapes in layout.dense.values() for name in shapes]
        self._widths = {name: shape[-1] for name, shape in layout.sparse.values()}
        self._training, self._dense, self._seed = training, dense, seed
        self._scope, self._executor = paddle.static.Scope(), paddle.static.Executor(CPU)
        self._executor.run(built.startup.clone(), scope=self._scope)
        for name in training.plan.frozen:  # no table holds them, and this startup run drew other values
            self.share(name)
        self._program = built.main.clone()
        block = self._program.global_block()
        for index, op in reversed(list(enumerate(block.ops))):
            clips = op.has_attr("op_namescope") and CLIP_SCOPE in op.attr("op_namescope")
            if op.type in (SEND, SERVED_PUSH) or op.attr("op_role") & ~(BACKWARD | LOSS) or clips:
                block._remove_op(index, sync=False)
        self._lookups = [
            (op.input("W")[0], op.input("Ids")[0], op.input("Out" + GRADIENT_SUFFIX)[0])
            for op in built.origin.global_block().ops
            if op.type in _LOOKUP_GRADIENTS and op.input("W")[0] in self._widths
        ]
        written = {name for op in block.ops for name in op.output_arg_names}
        gradients = [name + GRADIENT_SUFFIX for name in dense if name + GRADIENT_SUFFIX in written]
        self._fetched = [*built.plan.losses, *gradients, *(name for x in self._lookups for name in x[1:])]
        self._fetched = list(dict.fromkeys(self._fetched))

    def use(self, values: dict[str, Array]) -> None:
        for name, value in values.items():
            set_values(self._scope, name, value)

    def share(self, name: str) -> None:
        """Read the trainer's own copy of a large variable in place."""
        self._scope.var(name).get_tensor()._share_data_with(self._training.scope.find_var(name).get_tensor())

    def guess_loss(self, batches: int) -> float:
        """On that many of the first batches."""
        feeds = map(_tensors, self._training.batches[:batches])
        return guess_loss(self._program, self._scope, self._training.plan.losses, feeds)

    def evaluate(self, step: int) -> Evaluation:
        index = step % len(self._training.batches)
        feed = _tensors(self._training.batches[index])
        paddle.seed(self._seed + index)  # the same dropout whenever this batch is evaluated
        tensors = self._executor.run(
            self._program, feed, self._fetched, scope=self._scope, return_numpy=False
        )
        got = {name: np.array(tensor) for name, tensor in zip(self._fetched, tensors)}
        sparse = {}
        for table, width in self._widths.items():
            uses = [(got[ids], got[gradient]) for name, ids, gradient in self._lookups if name == table]
            sparse[table] = (
                np.concatenate([ids.ravel() for ids, _ in uses] or [np.empty(0)]).astype("int64"),
                np.concatenate([rows.ravel() for _, rows in uses] or [np.empty(0)]).reshape(-1, width),
            )
        loss = sum(float(got[name].mean()) for name in self._training.plan.losses)
        return Evaluation(
            loss, {n: got[n + GRADIENT_SUFFIX] for n in self._dense if n + GRADIENT_SUFFIX in got}, sparse
        )


def frozen_values(training: Training) -> dict[str, Array]:
    return {name: values_of(training.scope, name) for name in training.plan.frozen}
