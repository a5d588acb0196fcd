"""Operators that reach tables: lookups, and `cvm` and `data_norm`, whose backward passes carry statistics."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from psdesc._core.catalog.accessors import COUNTER_COLUMNS
from psdesc._core.catalog.ops import CVM, FUSED_CVM, LOOKUPS, PULL_SPARSE_OPS
from psdesc._model.graph import Op
from psdesc._model.model import Lookup
from psdesc._model.statistics_ops import cvm, data_norm
from psdesc._run.networks.node import (
    DEVICE,
    FETCH_ROWS,
    JOINTS,
    Joint,
    OpNode,
    Step,
    inputs_of,
    kernel,
    outputs_of,
)
from psdesc._run.networks.ops.sequences import pool, sequence_of_rows
from psdesc._run.networks.scope import Names, Scope, Stack


class RowRequest(NamedTuple):
    """Some lookups in one bundle of tables, with one padding id."""

    lookups: Sequence[Lookup]
    ids: Tensor
    """Flat and int64: those of each lookup in turn."""
    counts: Sequence[int]


def padding_id(op: Op) -> int | None:
    padding = op.attrs.get("PaddingId", 0) if op.type in PULL_SPARSE_OPS else op.attrs.get("padding_idx", -1)
    return None if padding == -1 else padding


def shaped(rows: Tensor, ids: Tensor, padding: int | None, keeps_last_axis: bool) -> Tensor:
    """The flat `rows` of `ids`, as the op's output."""
    if padding is not None:
        rows = rows.masked_fill((ids == padding).reshape(-1, 1), 0)
    leading = ids.shape if keeps_last_axis or ids.shape[-1] != 1 else ids.shape[:-1]
    return rows if len(leading) == 1 else rows.view(*leading, rows.shape[1])


def require_rows(lookups: Sequence[tuple[Tensor, int, str]]) -> None:
    """Each lookup is its ids, the rows of its table and the table's name. A GPU is waited for only once."""
    outside = [(ids < 0) | (ids >= rows) for ids, rows, _ in lookups]
    if outside and torch.cat(outside).any():
        mask, (ids, rows, table) = next(x for x in zip(outside, lookups, strict=True) if x[0].any())
        raise IndexError(f"the id {int(ids[mask][0]) % 2**64} is past the {rows} rows of {table}")


def local_rows(weight: Tensor, ids: Tensor) -> Tensor:
    """For `require_rows` to check. On a GPU an id out of range would end the process, and name nothing."""
    return torch.embedding(weight, ids.clamp(0, len(weight) - 1))


class _Slots(NamedTuple):
    """Lookups whose ids are stacked and looked up as one."""

    lookups: list[Lookup]
    ids: Names
    outputs: Names
    padding: int | None
    keeps_last_axis: bool

    def store(self, scope: Scope, ids: Stack, rows: Tensor) -> None:
        scope.put(Stack(self.outputs, shaped(rows, ids.rows, self.padding, self.keeps_last_axis), ids.sizes))


def _slots_of(nodes: Sequence[OpNode], bundle_of: Callable[[str], str]) -> list[_Slots]:
    alike: dict[Hashable, list[Lookup]] = {}
    for node in nodes:
        op, table = node.op, node.op.inputs["W"][0]
        for ids, output in zip(op.inputs["Ids"], op.outputs["Out"], strict=False):
            node.share_lengths([output], [ids])
            var = node.graph.program.variables.get(ids)
            kind: Hashable = output
            if var and len(var.shape) > 1 and -1 not in var.shape[1:] and output in node.stackable:
                kind = (bundle_of(table), var.dtype, var.shape[1:], op.type, padding_id(op))
            alike.setdefault(kind, []).append(Lookup(op, table, ids, output))
    return [
        _Slots(
            lookups,
            tuple(lookup.ids for lookup in lookups),
            tuple(lookup.output for lookup in lookups),
            padding_id(lookups[0].op),
            lookups[0].op.type.endswith("_v2"),
        )
        for lookups in alike.values()
    ]


def _local(nodes: Sequence[OpNode]) -> Step:
    groups = _slots_of(nodes, bundle_of=lambda table: table)
    weights = {node.op.inputs["W"][0]: node.read("W") for node in nodes}

    def step(scope: Scope) -> None:
        looked_up = []
        for slots in groups:
            table, ids = slots.lookups[0].table, scope.stacked(slots.ids)
            weight = weights[table](scope)
            ids = ids._replace(rows=ids.rows.to(weight.device, torch.int64))
            looked_up.append((ids.rows.reshape(-1), len(weight), f"`{table}`"))
            slots.store(scope, ids, local_rows(weight, ids.rows.reshape(-1)))
        require_rows(looked_up)

    return step


kernel(*LOOKUPS)(lambda node: _local([node]))
JOINTS.update(dict.fromkeys(LOOKUPS, Joint(lambda node: "local", _local)))


def served_lookups(nodes: Sequence[OpNode], bundle_of: Mapping[str, str]) -> Step:
    """One call of `fetch_rows` for all of `nodes`."""
    groups = _slots_of(nodes, lambda table: bundle_of.get(table, table))

    def step(scope: Scope) -> None:
        stacks = [scope.stacked(slots.ids) for slots in groups]
        stacks = [ids._replace(rows=ids.rows.to(scope[DEVICE], torch.int64)) for ids in stacks]
        requests = []
        for slots, ids in zip(groups, stacks, strict=True):
            width = math.prod(ids.rows.shape[1:])
            counts = [size * width for size in ids.sizes] or [1]
            requests.append(RowRequest(slots.lookups, ids.rows.reshape(-1), counts))
        for slots, ids, rows in zip(groups, stacks, scope[FETCH_ROWS](requests), strict=True):
            slots.store(scope, ids, rows)

    return step


@kernel(CVM)
def _cvm(node: OpNode) -> Step:
    keep = bool(node.attr("use_cvm", True))

    def per_sequence(x: Tensor, show_click: Tensor, lengths: Tensor) -> Tensor:
        same = len(show_click) == len(x)
        return cvm(x, show_click if same else show_click[sequence_of_rows(lengths, len(x))], keep)

    if node.is_ragged("X"):
        return node.call(per_sequence, "X", "CVM", node.lengths("X"), out="Y", like="X")
    return node.call(lambda x, show_click: cvm(x, show_click, keep), "X", "CVM", out="Y", like="X")


def _cvm_kind(node: OpNode) -> Hashable:
    rows = None if node.is_ragged("X") else node.row_type("X")
    return rows and (rows, node.op.input("CVM"), node.attr("use_cvm"))


def _cvm_together(nodes: Sequence[OpNode]) -> Step:
    keep, show_click = bool(nodes[0].attr("use_cvm", True)), nodes[0].read("CVM")
    inputs, outputs = inputs_of(nodes), outputs_of(nodes, "Y")

    def step(scope: Scope) -> None:
        _, rows, sizes = scope.stacked(inputs)
        scope.put(Stack(outputs, cvm(rows, show_click(scope).repeat(len(nodes), 1), keep), sizes))

    return step


JOINTS[CVM] = Joint(_cvm_kind, _cvm_together)


@kernel(FUSED_CVM)
def _fused_cvm(node: OpNode) -> Step:
    if node.attr("cvm_offset", COUNTER_COLUMNS) != COUNTER_COLUMNS:
        raise node.unsupported(f"a `cvm_offset` other than {COUNTER_COLUMNS}")
    keep, pad = bool(node.attr("use_cvm", True)), node.attr("pad_value", 0.0)

    def fused(slots: list[Tensor], show_click: Tensor, *lengths: Tensor) -> Sequence[Tensor]:
        # Every sum starts from `pad`, not only that of an empty sequence.
        sums = pool(torch.cat(slots), torch.cat(lengths), "SUM") + pad
        return cvm(sums, show_click.repeat(len(slots), 1), keep).chunk(len(slots))

    lengths = [node.lengths("X", position) for position in range(len(node.op.inputs["X"]))]
    return node.call(fused, "X*", "CVM", *lengths, out="Out*", like="")


@kernel("data_norm")
def _data_norm(node: OpNode) -> Step:
    epsilon, slot_width = node.attr("epsilon", 1e-4), node.attr("slot_dim", -1)
    inputs = ["X", "BatchSize", "BatchSum", "BatchSquareSum"]
    if node.attr("enable_scale_and_shift"):
        inputs += ["scale_w", "bias"]
    return node.call(
        lambda *tensors: data_norm(*tensors, epsilon=epsilon, slot_width=slot_width), *inputs, out="Y"
    )
