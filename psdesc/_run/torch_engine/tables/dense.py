"""A dense table: one vector, of which each server holds a slice, and the rules that update a slice."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from psdesc._checkpoint.folder import table_folder
from psdesc._checkpoint.layout import dense_columns
from psdesc._checkpoint.parts import part_name
from psdesc._core.catalog.initializers import INITIALIZER_ARGUMENTS, Initializer
from psdesc._core.catalog.tables import dense_block, dense_slice
from psdesc._core.catalog.update_rules import ADAM_DEFAULTS, DENSE_RULES, SUMMARY_DECAY
from psdesc._core.wording import suggest
from psdesc._job.descriptors.tables import Table
from psdesc._run.torch_engine.tables.base import Extra, Saved, ServerRanks, ServerTable, at_file_precision

Vectors = dict[str, Tensor]
Scalars = dict[str, float]

ADAM_THREADS = 10


def adam(
    vectors: Vectors, scalars: Scalars, gradient: Tensor, turns: Sequence[int] = range(1, ADAM_THREADS + 1)
) -> None:
    """Each of Paddle's threads advances the shared powers; `turns` is the order in which they get there."""
    beta1, beta2, epsilon = (ADAM_DEFAULTS[name] for name in ("beta1", "beta2", "epsilon"))
    first = vectors["Moment1"].lerp_(gradient, 1 - beta1)
    second = vectors["Moment2"].mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
    factors = []
    for turn in turns:
        left1, left2 = 1 - scalars["Beta1Pow"] * beta1**turn, 1 - scalars["Beta2Pow"] * beta2**turn
        root = math.sqrt(left2) if left2 >= 0 else math.nan
        factors.append((scalars["LearningRate"] * root / left1 if left1 else math.inf, epsilon * root))
    scalars["Beta1Pow"] *= beta1**ADAM_THREADS
    scalars["Beta2Pow"] *= beta2**ADAM_THREADS
    by_thread = torch.tensor(factors, device=gradient.device)
    share, longer = divmod(len(gradient), ADAM_THREADS)
    cut = longer * (share + 1)
    for part, threads in ((slice(cut), by_thread[:longer]), (slice(cut, None), by_thread[longer:])):
        if len(threads) and len(first[part]):
            weights, m, v = (
                vector[part].view(len(threads), -1) for vector in (vectors["Param"], first, second)
            )
            weights.addcdiv_(m * threads[:, :1], v.sqrt().add_(threads[:, 1:]), value=-1)


def _adam_d2sum(vectors: Vectors, scalars: Scalars, gradient: Tensor) -> None:
    decay, momentum, epsilon = scalars["AdaDecayRate"], scalars["MomentDecayRate"], scalars["AdaEpsilon"]
    count = vectors["D2Sum"].mul_(decay).add_(1)
    squares = vectors["G2Sum"].mul_(decay).addcmul_(gradient, gradient)
    moment = vectors["Moment"].mul_(momentum).add_(gradient, alpha=momentum - 1)
    scale = (count * (1 + epsilon)).div_(squares.add(count, alpha=epsilon)).sqrt_()
    vectors["Param"].addcmul_(moment, scale.mul_(scalars["LearningRate"]))


def _sgd(vectors: Vectors, scalars: Scalars, gradient: Tensor) -> None:
    vectors["Param"].sub_(gradient * scalars["LearningRate"])


def _sum(vectors: Vectors, scalars: Scalars, gradient: Tensor) -> None:
    vectors["Param"].add_(gradient)


def _summary(vectors: Vectors, scalars: Scalars, gradient: Tensor) -> None:
    vectors["Param"].mul_(scalars["SummaryDecayRate"]).add_(gradient)


def _moving_average(vectors: Vectors, scalars: Scalars, gradient: Tensor) -> None:
    vectors["Param"].lerp_(gradient, 1 - scalars["Momentum"])


DENSE_UPDATES: dict[str, Callable[[Vectors, Scalars, Tensor], None]] = {
    "sgd": _sgd,
    "sum": _sum,
    "summary": _summary,
    "adam": adam,
    "adam_d2sum": _adam_d2sum,
    "moving_average": _moving_average,
}


@dataclass
class _Slice:
    rank: int
    vectors: Vectors = field(default_factory=dict)
    scalars: Scalars = field(default_factory=dict)
    waiting: list[Tensor] = field(default_factory=list)
    """The pushes that a sync table holds until the barrier."""

    def __len__(self) -> int:
        return len(self.vectors["Param"])


class DenseTable(ServerTable):
    def __init__(self, table: Table, place: ServerRanks) -> None:
        super().__init__(table, place)
        if table.accessor:
            cause = f"{table.label} is dense, but has the sparse accessor `{table.accessor_class}`"
            raise self.error(cause, "accessor.accessor_class")
        self.rule = table.dense_rule
        self.rule_field = "common" if table.dialect == "one_ps" else "accessor.dense_sgd_param"
        self.sync = table.dialect == "one_ps" and self.rule.node.message.sync
        build = self._one_ps_slice if table.dialect == "one_ps" else self._pslib_slice
        self.slices = [build(rank) for rank in place.ranks]

    def _share(self, rank: int) -> range:
        return dense_slice(self.table.fea_dim, self.place.servers, rank)

    def _pslib_slice(self, rank: int) -> _Slice:
        if self.rule.kind is None:
            raise self._unknown_rule()
        size, kind = len(self._share(rank)), self.rule.kind
        vectors = {name: torch.zeros(size, device=self.place.device) for name in kind.vectors}
        return _Slice(rank, vectors, dict(self.rule.scalars))

    def _one_ps_slice(self, rank: int) -> _Slice:
        common, label = self.rule.node.message, self.table.label
        for name in ("dims", "initializers"):
            if (count := len(getattr(common, name))) < len(common.params):
                cause = f"{label} has {len(common.params)} `params`, and reads past its {count} `{name}`"
                raise self.error(cause, f"common.{name}", 0, fix=f"Give one of `{name}` to each param.")
        dims = self.table.dims
        if "Param" not in dims:
            raise self.error(f"{label} has no param named `Param` to hold the weights", "common.params", 0)
        scalars = self.rule.kind.scalars if self.rule.kind else ()
        if rank != self.place.file_rank:
            same = [name for name, dim in dims.items() if dim == dims["Param"] and name not in scalars]
            dims |= dict.fromkeys(same, len(self._share(rank)))
        part = _Slice(rank)
        for index, name in enumerate(common.params):
            values = self._start(index, dims[name], rank)
            if name not in scalars:
                part.vectors[name] = values.to(self.place.device)
            elif len(values):
                part.scalars[name] = float(values[0])
        if self.rule.kind and self.rule.kind.sums_statistics:
            part.scalars["SummaryDecayRate"] = SUMMARY_DECAY
        return part

    def _start(self, index: int, size: int, rank: int) -> Tensor:
        written = self.rule.node.message.initializers[index]
        initializer = Initializer.unpack(written)
        if (values := initializer.values) is None:
            wanted = INITIALIZER_ARGUMENTS.get(initializer.op)
            problem = "lacks a number" if wanted else "is not one that servers know"
            fix = f"Write `{'&'.join((initializer.op, *wanted))}`." if wanted else None
            cause = f"the initializer `{written}` of {self.table.label} {problem}"
            raise self.error(
                cause, "common.initializers", index, fix or suggest(initializer.op, INITIALIZER_ARGUMENTS)
            )
        if "value" in values:
            return torch.ones(size) * values["value"]
        random = torch.Generator().manual_seed(hash((self.place.seed, self.table.id, index, rank)) % 2**63)
        if "min" in values:
            return torch.rand(size, generator=random) * (values["max"] - values["min"]) + values["min"]
        normal = torch.randn(size, generator=random)
        return (normal.fmod(2) if "truncated" in initializer.op else normal) * values["std"] + values["mean"]

    def _unknown_rule(self) -> Exception:
        cause = f"{self.table.label} names the rule `{self.rule.name}`, which servers do not have"
        fix = suggest(self.rule.name, DENSE_RULES[self.table.dialect])
        return self.error(cause, f"{self.rule_field}.name", fix=fix)

    def _blocks(self, values: Tensor) -> list[tuple[_Slice, Tensor]]:
        """A client sends each server a block of the same length, whatever that server holds."""
        blocks = values.view(len(self.slices), -1)
        if too_long := next((part for part in self.slices if len(part) > blocks.shape[1]), None):
            cause = (
                f"server {too_long.rank} holds {len(too_long)} values of {self.table.label}, but a trainer's "
                f"block has only {blocks.shape[1]}"
            )
            share = len(self._share(too_long.rank))
            if self.table.dialect == "pslib" or share > blocks.shape[1]:
                raise self.error(cause, "accessor.fea_dim", fix="Give both files the same `fea_dim`.")
            fix = f"Of `fea_dim` {self.table.fea_dim} on {self.place.servers} server(s), it has {share}."
            raise self.error(cause, "common.dims", 0, fix)
        return [(part, block[: len(part)]) for part, block in zip(self.slices, blocks, strict=True)]

    def set_dense(self, values: Tensor) -> None:
        for part, block in self._blocks(values):
            part.vectors["Param"].copy_(block)

    def pull_dense(self, block_length: int) -> Tensor:
        values = torch.zeros(block_length * len(self.slices), device=self.place.device)
        for part, block in self._blocks(values):
            block.copy_(part.vectors["Param"])
        return values

    def push_dense(self, gradient: Tensor) -> None:
        for part, block in self._blocks(gradient.to(self.place.device)):
            if self.sync:
                part.waiting.append(block)
            else:
                self._update(part, block)

    def pour(self) -> None:
        for part in self.slices:
            if part.waiting:
                self._update(part, torch.stack(part.waiting).mean(0))
                part.waiting.clear()

    def _update(self, part: _Slice, gradient: Tensor) -> None:
        kind, label = self.rule.kind, self.table.label
        if kind is None:
            raise self._unknown_rule()
        for name in kind.params:
            if name not in part.vectors and name not in part.scalars:
                cause = f"the rule `{self.rule.name}` of {label} reads the param `{name}`, which it lacks"
                raise self.error(cause, "common.params", 0, f"This rule needs {', '.join(kind.params)}.")
            if name in kind.vectors and (size := len(part.vectors[name])) < len(part):
                cause = f"`{self.rule.name}` writes {len(part)} values to the {size} of `{name}` in {label}"
                index = list(self.rule.node.message.params).index(name)
                raise self.error(cause, "common.dims", index, f"Give `{name}` the dim of `Param`.")
        vectors = {name: part.vectors[name][: len(part)] for name in kind.vectors}
        DENSE_UPDATES[kind.formula](vectors, part.scalars, gradient)

    def _columns(self, part: _Slice, *, saving: bool) -> list[str]:
        if (columns := dense_columns(self.table, single=len(part) == 1, saving=saving)) is None:
            raise self._unknown_rule()
        return columns

    def _take(self, part: _Slice, columns: list[str], matrix: Tensor) -> None:
        for name, column in zip(columns, matrix.T, strict=True):
            if name in part.vectors:
                part.vectors[name][: len(column)] = column
            elif name in part.scalars and len(column):
                part.scalars[name] = float(column[0])

    def save(self, *, settle: bool) -> tuple[Saved, dict[int, Extra]]:
        """By the name of each part, its lines as a matrix."""
        if (kind := self.rule.kind) is None:
            raise self._unknown_rule()
        saved, omitted = Saved(), Extra()
        for part in self.slices:
            columns = self._columns(part, saving=True)
            filled = {name: torch.full([len(part)], part.scalars.get(name, 0.0)) for name in columns}
            matrix = torch.stack([part.vectors.get(n, filled[n])[: len(part)].cpu() for n in columns], dim=1)
            name = part_name(part.rank, gzipped=self.table.node.message.compress_in_save)
            saved[name] = at_file_precision(matrix, kind.number_format)
            if settle:
                self._take(part, columns, saved[name])
            if len(part) and not omitted:
                omitted = {
                    name: part.scalars[name] for name in kind.unsaved if name in part.scalars.keys() - columns
                }
        return saved, {self.table.id: omitted}

    def load(self, saved: Saved) -> None:
        names, folder = sorted(saved), table_folder(self.table.id)
        for part in filter(len, self.slices):
            if not names:
                raise self.error(f"the checkpoint has no folder {folder} for {self.table.label}", "table_id")
            each, start = dense_block(self.table.fea_dim, len(names)), self._share(part.rank).start
            columns, pieces = self._columns(part, saving=False), []
            for index in range(start // each, min(len(names), (start + len(part) - 1) // each + 1)):
                lines = saved[names[index]]
                self._check_count(len(lines), index, len(names), f"{folder}/{names[index]}", part)
                if len(lines):
                    pieces.append(lines[max(0, start - index * each) :])
            if any(piece.shape[1] != len(columns) for piece in pieces):
                cause = f"a line in {folder} does not have the {len(columns)} column(s) of {self.table.label}"
                fix = "Keep the rule that the checkpoint was saved with, and give no server a single value."
                raise self.error(cause, f"{self.rule_field}.name", fix=fix)
            self._take(part, columns, torch.cat([torch.empty(0, len(columns)), *pieces])[: len(part)])

    def restore(self, extras: Mapping[int, list[Extra]]) -> None:
        for part in self.slices:
            for extra in extras.get(self.table.id, ()):
                part.scalars |= {name: value for name, value in extra.items() if name in part.scalars}

    def _check_count(self, lines: int, index: int, files: int, file: str, part: _Slice) -> None:
        share = len(dense_slice(self.table.fea_dim, files, index))
        own = (index, files) == (part.rank, self.place.servers)
        if lines != share and not (own and lines == len(part)):
            cause = (
                f"{file} has {lines} values, where `fea_dim` {self.table.fea_dim} of {self.table.label} "
                f"means {share}; Paddle loads them into the wrong places without a word"
            )
            raise self.error(cause, "accessor.fea_dim", fix="Load a checkpoint of this very model.")
