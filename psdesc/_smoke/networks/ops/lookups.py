"""Embeddings, from a local weight or from a served table."""

from collections.abc import Sequence

import torch
from torch import Tensor

from psdesc._catalog.ops import LOOKUPS, PULL_SPARSE_OPS
from psdesc._program.graph import Op
from psdesc._program.model import Lookup
from psdesc._smoke.networks.node import DEVICE, FETCH_ROWS, Node, Scope, Step, kernel


def padding_id(op: Op) -> int | None:
    padding = op.attrs.get("PaddingId", 0) if op.type in PULL_SPARSE_OPS else op.attrs.get("padding_idx", -1)
    return None if padding == -1 else padding


def shaped(rows: Tensor, ids: Tensor, padding: int | None, keeps_last_axis: bool) -> Tensor:
    """The flat `rows` of `ids`, as the op's output."""
    if padding is not None:
        rows = rows.masked_fill((ids == padding).reshape(-1, 1), 0)
    leading = ids.shape if keeps_last_axis or ids.shape[-1] != 1 else ids.shape[:-1]
    return rows if len(leading) == 1 else rows.view(*leading, rows.shape[1])


def local_rows(weight: Tensor, ids: Tensor, table: str) -> Tensor:
    flat = ids.reshape(-1).long()
    # On a GPU an id out of range would be an assertion that ends the process without naming anything.
    if not flat.is_meta and (outside := (flat < 0) | (flat >= len(weight))).any():
        raise IndexError(
            f"the id {int(flat[outside][0]) % 2**64} is past the {len(weight)} rows of `{table}`"
        )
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
