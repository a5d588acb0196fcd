"""A dense table: one vector, of which each server holds a slice."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from psdesc._base.wording import suggest
from psdesc._catalog.checkpoints import part_file, table_folder
from psdesc._catalog.initializers import INITIALIZER_ARGUMENTS, Initializer
from psdesc._catalog.tables import dense_block, dense_slice
from psdesc._catalog.update_rules import DENSE_RULES, SUMMARY_DECAY
from psdesc._descriptors.tables import Table
from psdesc._smoke.torch_engine.tables import text
from psdesc._smoke.torch_engine.tables.base import Extra, Placement, ServerTable
from psdesc._smoke.torch_engine.tables.dense_updates import DENSE_UPDATES, POWERS, Scalars, Vectors

_UNUSED_COLUMN = "Average"
"""Written as 0."""


@dataclass
class _Slice:
    rank: int
    vectors: Vectors = field(default_factory=dict)
    scalars: Scalars = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)
    """Of a line of the checkpoint."""
    waiting: list[Tensor] = field(default_factory=list)
    """The pushes that a sync table holds until the barrier."""

    def __len__(self) -> int:
        return len(self.vectors["Param"])


class DenseTable(ServerTable):
    def __init__(self, table: Table, place: Placement) -> None:
        super().__init__(table, place)
        if table.accessor:
            cause = f"{table.label} is dense, but has the sparse accessor `{table.accessor_class}`"
            raise self.error(cause, "accessor.accessor_class")
        self.rule = table.dense_rule
        self.rule_field = "common" if table.dialect == "one_ps" else "accessor.dense_sgd_param"
        self.sync = table.dialect == "one_ps" and self.rule.node.message.sync
        self.number = "%f" if self.rule.name == "summary" else text.NUMBER
        build = self._one_ps_slice if table.dialect == "one_ps" else self._pslib_slice
        self.slices = [build(rank) for rank in place.ranks]

    def _share(self, rank: int) -> range:
        return dense_slice(self.table.fea_dim, self.place.servers, rank)

    def _pslib_slice(self, rank: int) -> _Slice:
        if self.rule.kind is None:
            raise self._unknown_rule()
        size, kind = len(self._share(rank)), self.rule.kind
        vectors = {name: torch.zeros(size, device=self.place.device) for name in kind.vectors}
        return _Slice(rank, vectors, dict(self.rule.scalars), list(kind.saved_columns))

    def _one_ps_slice(self, rank: int) -> _Slice:
        common, label = self.rule.node.message, self.table.label
        for name in ("dims", "initializers"):
            if (count := len(getattr(common, name))) < len(common.params):
                cause = f"{label} has {len(common.params)} `params`, and reads past its {count} `{name}`"
                raise self.error(cause, f"common.{name}", 0, fix=f"Give one of `{name}` to each param.")
        dims = dict(zip(common.params, common.dims, strict=False))
        if "Param" not in dims:
            raise self.error(f"{label} has no param named `Param` to hold the weights", "common.params", 0)
        scalars = self.rule.kind.scalars if self.rule.kind else ()
        if rank != self.place.file_rank:
            same = [name for name, dim in dims.items() if dim == dims["Param"] and name not in scalars]
            dims |= dict.fromkeys(same, len(self._share(rank)))
        part = _Slice(rank, columns=[name for name, dim in dims.items() if dim == dims["Param"]])
        if self.rule.name == "adam_d2sum":
            part.columns.insert(1, _UNUSED_COLUMN)
        for index, name in enumerate(common.params):
            values = self._start(index, dims[name], rank)
            if name not in scalars:
                part.vectors[name] = values.to(self.place.device)
            elif len(values):
                part.scalars[name] = float(values[0])
        if self.rule.name == "summary":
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

    def _matrix(self, part: _Slice) -> Tensor:
        columns = [
            part.vectors[name].cpu()
            if name in part.vectors
            else torch.full([len(part)], part.scalars.get(name, 0.0))
            for name in part.columns
        ]
        return torch.stack(columns, dim=1)

    def _take(self, part: _Slice, matrix: Tensor) -> None:
        for name, column in zip(part.columns, matrix.T, strict=True):
            if name in part.vectors:
                part.vectors[name][: len(column)] = column
            elif name in part.scalars and len(column):
                part.scalars[name] = float(column[0])

    def save(self, *, settle: bool) -> tuple[text.Files, Extra]:
        compress, files = self.table.node.message.compress_in_save, {}
        for part in self.slices:
            written = text.format_lines(self._matrix(part), self.number)
            files[part_file(part.rank, gzip=compress)] = text.pack(written, compress=compress)
            if settle:
                self._take(part, text.parse_numbers(written.split(), len(part.columns), self.table.label))
        unsaved = (part for part in self.slices if POWERS[0] not in part.columns and len(part))
        powers = [{name: part.scalars[name] for name in POWERS if name in part.scalars} for part in unsaved]
        return files, powers[0] if powers else {}

    def load(self, files: text.Files, extras: list[Extra]) -> None:
        names, folder = sorted(files), table_folder(self.table.id)
        for part in filter(len, self.slices):
            if not names:
                raise self.error(f"the checkpoint has no folder {folder} for {self.table.label}", "table_id")
            part.scalars |= {
                name: value for extra in extras for name, value in extra.items() if name in POWERS
            }
            each, start = dense_block(self.table.fea_dim, len(names)), self._share(part.rank).start
            lines: list[str] = []
            for index in range(start // each, min(len(names), (start + len(part) - 1) // each + 1)):
                file = f"{folder}/{names[index]}"
                found = text.unpack(file, files[names[index]], file)
                self._check_lines(found, index, len(names), file, part)
                lines += found[max(0, start - index * each) :]
            words = " ".join(lines[: len(part)]).split()
            if len(words) != len(lines[: len(part)]) * len(part.columns):
                raise self._wrong_columns(f"a line in {folder}", part)
            self._take(part, text.parse_numbers(words, len(part.columns), f"the folder {folder}"))

    def _check_lines(self, lines: list[str], index: int, files: int, file: str, part: _Slice) -> None:
        share = len(dense_slice(self.table.fea_dim, files, index))
        own = (index, files) == (part.rank, self.place.servers)
        if len(lines) != share and not (own and len(lines) == len(part)):
            cause = (
                f"{file} has {len(lines)} values, where `fea_dim` {self.table.fea_dim} of {self.table.label} "
                f"means {share}; Paddle loads them into the wrong places without a word"
            )
            raise self.error(cause, "accessor.fea_dim", fix="Load a checkpoint of this very model.")

    def _wrong_columns(self, where: str, part: _Slice) -> Exception:
        cause = f"{where} does not have the {len(part.columns)} column(s) of {self.table.label}"
        return self.error(
            cause, f"{self.rule_field}.name", fix="Keep the rule that the checkpoint was saved with."
        )
