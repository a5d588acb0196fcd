"""A job's networks on the weights of a checkpoint: from examples to losses and predictions."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from psdesc._check.validation.data import check_values
from psdesc._checkpoint.workers import Workers
from psdesc._core.arguments import DEFAULT_BATCH_SIZE
from psdesc._core.catalog.ops import LOOKUPS
from psdesc._core.errors import CannotRunError, InputError, cannot_run
from psdesc._core.findings import Location
from psdesc._model.graph import forward_ops
from psdesc._model.model import Program
from psdesc._run.data.batches import FeedValues, batch_size, feed_shape, refuses_a_short_batch, row_width
from psdesc._run.data.examples import Array, Examples
from psdesc._run.data.whole_data import WholeData
from psdesc._run.evaluation.rows import ABSENT
from psdesc._run.evaluation.weights import SavedWeights
from psdesc._run.networks import build_network
from psdesc._run.networks.network import Feed
from psdesc._run.networks.ops.tables import RowRequest, padding_id
from psdesc._run.networks.predictions import Prediction, predictions_of
from psdesc._run.torch_engine.devices import gpu_failure, use_threads

BATCH_SIZE = 2048
"""For a model whose results do not depend on it."""
_TRIAL_EXAMPLES = 16
View = Callable[[Examples], Examples]
"""From the data's slots to those of a job that has others."""


class ModelFailedError(CannotRunError):
    """The torch engine lacks an op of the model, or an op raised."""


@contextlib.contextmanager
def _running(where: str = "") -> Iterator[None]:
    """The networks' own fixes name options of `smoke`."""
    try:
        yield
    except (CannotRunError, RuntimeError) as error:
        if failure := gpu_failure(error):
            raise failure from None
        if not isinstance(error, CannotRunError):
            raise
        findings = (replace(each, message=each.message + where, fix=None) for each in error.findings)
        raise ModelFailedError(*findings) from error


@contextlib.contextmanager
def _threads_for(products: int) -> Iterator[None]:
    """The setting is the caller's, so it is put back."""
    before = torch.get_num_threads()
    use_threads(products, 1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Outputs(NamedTuple):
    """Of a model on some examples."""

    losses: Array
    """For each loss, its sum over the examples."""
    predictions: list[tuple[Array, Array] | None]
    """For each prediction, its values and its labels, with a row for each example."""
    lookups: Array
    """For each sparse table, its lookups and those that found no row. Padding is left out."""


class _SavedProgram:
    def __init__(self, weights: SavedWeights, index: int, device: torch.device) -> None:
        self.program = program = weights.job.programs[index]
        self.predictions = predictions_of(program)
        self._device = device
        watch = [name for each in self.predictions for name in (each.variable, each.label)]
        with _running():
            served = {name: name for name in weights.sparse}
            self.network = build_network(program, served, watch=watch, training=False)
        held = weights.dense(index, self.network.state)
        self.values = {name: torch.tensor(own) for name, own in held.items()}
        written = {name for op in forward_ops(program.blocks) for name in op.output_names}
        floats = [var for var in self.network.state if "float" in var.dtype]
        self.statistics = {var.name for var in floats if var.name in written}
        self.unsaved = [
            var.name
            for var in floats
            if var.name not in held and (var.name in written or not _is_in_the_code(program, var.name))
        ]

    def complete(self) -> None:
        """Whatever the checkpoint lacks starts as it would in a launch."""
        if self.program.module or any(var.name not in self.values for var in self.network.state):
            with _running():
                self.values = self.network.initial_values(0, without=self.values) | self.values
        variables = self.program.variables
        self.values = {
            name: value.to(self._device, getattr(torch, variables[name].dtype))
            for name, value in self.values.items()
        }

    def feeds(self, examples: Examples) -> dict[str, Feed]:
        feeds = {}
        for var in (var for var in self.program.fed_variables if var.name in examples.slots):
            slot = examples.slots[var.name]
            if not var.lod_level and -1 in var.shape[1:]:
                slot = slot.resized(int(slot.lengths.max()))
            shape = feed_shape(var, FeedValues(slot.values, slot.offsets[1:]))  # type: ignore[arg-type]
            values = torch.tensor(slot.values).to(self._device, getattr(torch, var.dtype)).view(shape)
            rows = (
                torch.from_numpy(slot.lengths // row_width(var)).to(self._device) if var.lod_level else None
            )
            feeds[var.name] = Feed(values, rows)
        return feeds


def _is_in_the_code(program: Program, name: str) -> bool:
    """Whether the model itself spells out the values of a variable that no op changes."""
    if name in program.trained:
        return False
    if program.module:
        own = program.module.state.get(name)
        return own is not None and not own.is_meta
    writers = [op.type for op in program.startup_ops.get(name, ())]
    return "assign_value" in writers or (bool(writers) and not program.variables[name].is_parameter)


class SavedModel:
    """Raises `ModelFailedError` wherever the torch engine cannot run the model.

    After `load` has read the rows that some data names, `run` takes any examples of that data.
    """

    def __init__(self, weights: SavedWeights, device: torch.device, view: View | None = None) -> None:
        self.weights, self.job, self.tables = weights, weights.job, weights.sparse
        self._view: View = view or (lambda examples: examples)
        self._programs = [_SavedProgram(weights, index, device) for index in range(len(self.job.programs))]
        self.losses = [loss for program in self.job.programs for loss in program.losses]
        self.predictions: list[Prediction] = [p for each in self._programs for p in each.predictions]
        self.loss_of: list[int] = []
        """For each prediction, the place of its loss."""
        before = 0
        for each in self._programs:
            self.loss_of += [before + each.program.losses.index(p.loss) for p in each.predictions]
            before += len(each.program.losses)
        manifest = self.job.descriptors.manifest
        self._own_size = (manifest and manifest.dataset.batch_size) or DEFAULT_BATCH_SIZE
        self._fixed_size = max(
            batch_size(program, self._own_size if refuses_a_short_batch(program) else 0)
            for program in self.job.programs
        )
        self.batch_size = self._fixed_size or BATCH_SIZE
        self._dense_values = sum(var.size for each in self._programs for var in each.network.state)
        self._summed = np.zeros(len(self.losses), bool)
        self._mode: Literal["naming", "pulling"] = "naming"
        self._places = {name: place for place, name in enumerate(self.tables)}
        self._lookups = np.zeros((len(self.tables), 2))
        self._at: Callable[[int], Location] = lambda number: Location()

    @property
    def unsaved(self) -> list[str]:
        """The variables that the model needs and the checkpoint lacks."""
        return list(dict.fromkeys(name for each in self._programs for name in each.unsaved))

    @property
    def statistics(self) -> set[str]:
        """The variables that a forward pass updates in training, as those of a batch norm."""
        return {name for each in self._programs for name in each.statistics}

    def restart_statistics(self) -> None:
        """Before `load`."""
        for each in self._programs:
            each.values = {name: value for name, value in each.values.items() if name not in each.statistics}

    def value(self, name: str) -> Tensor | None:
        return next((each.values[name] for each in self._programs if name in each.values), None)

    def load(
        self, data: WholeData, pool: Workers, *, size: int | None = None, stop_early: bool = False
    ) -> None:
        """Reads the rows that `data` names. `size` is the batch size, if the program leaves that open."""
        self._at = data.at
        for each in self._programs:
            each.complete()
        self._name_keys(data)
        tasks = [(rows, t) for rows in self.tables.values() for t in rows.tasks(stop_early=stop_early)]
        results = pool.run("reading rows", [task for _, task in tasks])
        for (rows, _), (found, findings) in zip(tasks, results, strict=True):
            self.weights.saved.findings += findings
            while found:
                rows.keep(found.pop(0))
        self._mode = "pulling"
        if not self._fixed_size:
            depends = self._try_two_sizes(next(data.blocks()))
            self.batch_size = size or (self._own_size if depends else BATCH_SIZE)

    def _name_keys(self, data: WholeData) -> None:
        """Ids that the model computes show only when it runs, which it does on rows of zeros."""
        lookups = {
            (op.inputs["W"][0], ids, program.variables[ids].is_feed)
            for program in self.job.programs
            for op in forward_ops(program.blocks)
            if op.type in LOOKUPS and op.input("W") in self.tables
            for ids in op.inputs["Ids"]
        }
        if not all(is_feed for *_, is_feed in lookups):
            for batch in data.batches(self.batch_size):
                self.run(batch)
            return
        for rows in self.tables.values():
            rows.name(np.zeros(1, np.int64) if self._pads else np.zeros(0, np.int64))
        for block in map(self._view, data.blocks()):
            for table, ids, _ in lookups:
                if ids in block.slots:
                    self.tables[table].name(block.slots[ids].values.astype(np.int64, copy=False))

    @property
    def _pads(self) -> bool:
        """Whether a batch may hold zeros that the data does not."""
        feeds = (var for program in self.job.programs for var in program.feeds)
        return any(not var.lod_level and -1 in var.shape[1:] for var in feeds)

    def _try_two_sizes(self, examples: Examples) -> bool:
        """Notes which losses are sums. Returns whether one is neither a sum nor a mean over the batch."""
        picked = np.arange(_TRIAL_EXAMPLES) % len(examples)
        once, twice = (self._batch(examples.take(np.tile(picked, n))).losses / n for n in (1, 2))
        is_mean = np.isclose(twice, once, 1e-4, 0, equal_nan=True)
        self._summed = ~is_mean & np.isclose(twice, 2 * once, 1e-4, 0)
        return not (is_mean | self._summed).all()

    def run(self, examples: Examples) -> Outputs:
        """Raises `InputError` for a line that the model cannot take."""
        size = self.batch_size
        parts = [self._filled(examples.part(at, at + size)) for at in range(0, len(examples), size)]
        if len(parts) == 1:
            return parts[0]
        predictions: list[tuple[Array, Array] | None] = []
        for pairs in zip(*(part.predictions for part in parts), strict=True):
            if all(pairs) and len({(pair[0].shape[1], pair[1].shape[1]) for pair in pairs}) == 1:
                values, labels = map(np.concatenate, zip(*pairs, strict=True))
                predictions.append((values, labels))
            else:
                predictions.append(None)
        return Outputs(
            np.sum([p.losses for p in parts], 0), predictions, np.sum([p.lookups for p in parts], 0)
        )

    def _filled(self, examples: Examples) -> Outputs:
        """A batch that is too short is filled up with its last example, whose share is then taken off."""
        count = len(examples)
        # A model may squeeze away the axis of a single example.
        size = self._fixed_size or max(count, 2)
        if count == size:
            return self._batch(examples)
        full = self._batch(examples.take(np.minimum(np.arange(size), count - 1)))
        last, share = self._batch(examples.take(np.full(size, count - 1))), 1 - count / size
        predictions = [pair and (pair[0][:count], pair[1][:count]) for pair in full.predictions]
        return Outputs(full.losses - share * last.losses, predictions, full.lookups - share * last.lookups)

    def _batch(self, given: Examples) -> Outputs:
        examples, count = self._view(given), len(given)
        self._lookups = np.zeros_like(self._lookups)
        losses: list[float] = []
        predictions: list[tuple[Array, Array] | None] = []
        first = self._at(int(given.numbers[0]))
        try:
            with (
                _running(f" The batch starts at {first.file}:{first.line}." if first.file else ""),
                torch.no_grad(),
                # cuDNN would round convolutions and RNNs to TF32, and so differ from Paddle.
                torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
                _threads_for(count * self._dense_values),
            ):
                for each in self._programs:
                    own = each.network.losses(each.feeds(examples), each.values, self._fetch, measuring=True)
                    losses += map(float, own)
                    pairs = (p.values(each.network.watched, count) for p in each.predictions)
                    predictions += [pair and (pair[0].cpu().numpy(), pair[1].cpu().numpy()) for pair in pairs]
        except ModelFailedError:
            if first.file:
                self._blame_a_line(examples)
            raise
        return Outputs(np.array(losses) * np.where(self._summed, 1, count), predictions, self._lookups)

    def _blame_a_line(self, examples: Examples) -> None:
        columns = {
            name: [own.tolist() for own in np.split(slot.values, slot.offsets[1:-1])]
            for name, slot in examples.slots.items()
        }
        if findings := check_values(self.job, columns, [self._at(n) for n in examples.numbers.tolist()]):
            raise InputError(*findings) from None

    def _fetch(self, requests: Sequence[RowRequest]) -> list[Tensor]:
        return [torch.from_numpy(self._pull(each)).to(each.ids.device) for each in requests]

    def _pull(self, request: RowRequest) -> Array:
        lookup, ids = request.lookups[0], request.ids.cpu().contiguous().numpy()
        table = self.tables[lookup.table]
        if self._mode == "naming":
            table.name(ids.copy())
            return table.zeros(len(ids))
        if (pulled := table.pull(ids)) is None:
            message = (
                f"The ids of `{lookup.table}` depend on looked-up rows, so they cannot be known beforehand."
            )
            raise cannot_run(message, self.job.programs[0].source(lookup.table))
        rows, states = pulled
        if (padding := padding_id(lookup.op)) is not None:
            states = states[ids != padding]
        self._lookups[self._places[lookup.table]] += len(states), np.count_nonzero(states == ABSENT)
        return rows
