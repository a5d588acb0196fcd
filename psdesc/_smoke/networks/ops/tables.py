"""Operators that reach tables: lookups, and `cvm` and `data_norm`, whose backward passes carry statistics."""

from collections.abc import Sequence

import torch
from torch import Tensor

from psdesc._catalog.accessors import COUNTER_COLUMNS
from psdesc._catalog.ops import CVM, FUSED_CVM, LOOKUPS, PULL_SPARSE_OPS
from psdesc._program.graph import Op
from psdesc._program.model import Lookup
from psdesc._program.statistics_ops import cvm, data_norm
from psdesc._smoke.networks.node import DEVICE, FETCH_ROWS, Node, Scope, Step, kernel
from psdesc._smoke.networks.ops.sequences import pool, sequence_of_rows


def padding_id(op: Op) -> int | None:
    padding = op.attrs.get("PaddingId", 0) if op.type in PULL_SPARSE_OPS else op.attrs.get("padding_idx", -1)
    return None if padding == -1 else padding


def shaped(rows: Tensor, ids: Tensor, padding: int | None, keeps_last_axis: bool) -> Tensor:
    """The flat `rows` of `ids`, as the op's output."""
    if padding is not None:
        rows = rows.masked_fill((ids == padding).reshape(-1, 1), 0)
    leading = ids.shape if keeps_last_axis or ids.shape[-1] != 1 else ids.shape[:-1]
    return rows if len(leading) == 1 else rows.view(*leading, rows.shape[1])


def require_rows(ids: Tensor, rows: int, table: str) -> None:
    """On a GPU an id out of range would be an assertion that ends the process without naming anything."""
    if not ids.is_meta and (outside := (ids < 0) | (ids >= rows)).any():
        raise IndexError(f"the id {int(ids[outside][0]) % 2**64} is past the {rows} rows of {table}")


def local_rows(weight: Tensor, ids: Tensor, table: str) -> Tensor:
    flat = ids.reshape(-1).long()
    require_rows(flat, len(weight), f"`{table}`")
    return torch.embedding(weight, flat)


@kernel(*LOOKUPS)
def _local(node: Node) -> Step:
    table, padding, keeps = node.op.inputs["W"][0], padding_id(node.op), node.op.type.endswith("_v2")

    def look_up(all_ids: list[Tensor], weight: Tensor) -> list[Tensor]:
        return [shaped(local_rows(weight, ids, table), ids, padding, keeps) for ids in all_ids]

    step = node.call(look_up, "Ids*", "W", out="Out*")
    _share_lengths(node)
    return step


def _share_lengths(node: Node) -> None:
    for ids, output in zip(node.op.inputs["Ids"], node.op.outputs["Out"], strict=False):
        node.share_lengths([output], [ids])


def served_lookups(nodes: Sequence[Node]) -> Step:
    """One request for all of `nodes`."""
    plans = []
    for node in nodes:
        op = node.op
        _share_lengths(node)
        for ids, output in zip(op.inputs["Ids"], op.outputs["Out"], strict=False):
            plans.append(
                (Lookup(op, op.inputs["W"][0], ids, output), padding_id(op), op.type.endswith("_v2"))
            )

    def step(scope: Scope) -> None:
        device = scope[DEVICE]
        all_ids = [scope[lookup.ids].to(device, torch.int64) for lookup, _, _ in plans]
        fetched = scope[FETCH_ROWS](
            [(plan[0], ids.reshape(-1)) for plan, ids in zip(plans, all_ids, strict=True)]
        )
        for (lookup, padding, keeps), ids, rows in zip(plans, all_ids, fetched, strict=True):
            scope[lookup.output] = shaped(rows, ids, padding, keeps)

    return step


@kernel(CVM)
def _cvm(node: Node) -> Step:
    keep = bool(node.attr("use_cvm", True))

    def per_sequence(x: Tensor, show_click: Tensor, lengths: Tensor) -> Tensor:
        same = len(show_click) == len(x)
        return cvm(x, show_click if same else show_click[sequence_of_rows(lengths, len(x))], keep)

    if node.is_ragged("X"):
        return node.call(per_sequence, "X", "CVM", node.lengths("X"), out="Y", like="X")
    return node.call(lambda x, show_click: cvm(x, show_click, keep), "X", "CVM", out="Y", like="X")


@kernel(FUSED_CVM)
def _fused_cvm(node: Node) -> Step:
    if node.attr("cvm_offset", COUNTER_COLUMNS) != COUNTER_COLUMNS:
        raise node.unsupported(f"a `cvm_offset` other than {COUNTER_COLUMNS}")
    keep, pad = bool(node.attr("use_cvm", True)), node.attr("pad_value", 0.0)

    def fused(slots: list[Tensor], show_click: Tensor, *lengths: Tensor) -> list[Tensor]:
        # Every sum starts from `pad`, not only that of an empty sequence.
        return [
            cvm(pool(x, own, "SUM") + pad, show_click, keep) for x, own in zip(slots, lengths, strict=True)
        ]

    lengths = [node.lengths("X", position) for position in range(len(node.op.inputs["X"]))]
    return node.call(fused, "X*", "CVM", *lengths, out="Out*", like="")


@kernel("data_norm")
def _data_norm(node: Node) -> Step:
    epsilon, slot_width = node.attr("epsilon", 1e-4), node.attr("slot_dim", -1)
    inputs = ["X", "BatchSize", "BatchSum", "BatchSquareSum"]
    if node.attr("enable_scale_and_shift"):
        inputs += ["scale_w", "bias"]
    return node.call(
        lambda *tensors: data_norm(*tensors, epsilon=epsilon, slot_width=slot_width), *inputs, out="Y"
    )
