"""The loss of a constant guess: that of the model with every weight and row at zero."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import paddle

from psdesc._core.catalog.ops import DATA_NORM_SUFFIXES, FORWARD, LOSS, ONE_PS_LOOKUPS, SERVED_PULL
from psdesc._guest.tables import CPU, set_values, values_of


def guess_loss(main: Any, scope: Any, losses: Sequence[str], batches: Iterable[Mapping[str, Any]]) -> float:
    """The mean over `batches`, or NaN if an op takes no zeros. `main` and its `scope` stay as they are."""
    program = _forward_with_zero_rows(main, losses)
    block, executor = program.global_block(), paddle.static.Executor(CPU)
    read = {name for op in block.ops for name in op.input_arg_names}
    feeds = [{name: tensor for name, tensor in batch.items() if name in read} for batch in batches]
    try:
        zeroed = _zeroed_scope(block, scope, read.difference(feeds[0]))
        results = [executor.run(program, x, list(losses), scope=zeroed, return_numpy=False) for x in feeds]
    except Exception:  # Paddle's ops raise many types
        return math.nan
    return sum(float(np.array(loss).mean()) for each in results for loss in each) / len(results)


def _is_lookup(op: Any) -> bool:
    return op.type in (SERVED_PULL, *ONE_PS_LOOKUPS)


def _forward_with_zero_rows(main: Any, losses: Sequence[str]) -> Any:
    program, needed = main.clone(), set(losses)
    block = program.global_block()
    for index, op in reversed(list(enumerate(block.ops))):
        if op.attr("op_role") not in (FORWARD, LOSS) or needed.isdisjoint(op.output_arg_names):
            block._remove_op(index, sync=False)
            continue
        needed.update(op.input_arg_names)
        for rows in op.output_arg_names if _is_lookup(op) else ():
            scale = {"inputs": {"X": rows}, "outputs": {"Out": rows}, "attrs": {"scale": 0.0}}
            block._insert_op_without_sync(index + 1, type="scale", **scale)
    return program


def _zeroed_scope(block: Any, scope: Any, names: set[str]) -> Any:
    zeroed, tables = paddle.static.Scope(), {op.input("W")[0]: op for op in block.ops if _is_lookup(op)}
    for var in map(block.var, names):
        held, lookup = scope.find_var(var.name), tables.get(var.name)
        if lookup and lookup.type == SERVED_PULL:  # which reads only the table's width
            rows = block.var(lookup.output_arg_names[0])
            var.desc.set_type(rows.type)
            set_values(zeroed, var.name, np.zeros((1, rows.shape[-1]), "float32"))
        elif not var.persistable or held is None or not held.get_tensor()._is_initialized():
            continue
        elif lookup:  # large, and only read
            zeroed.var(var.name).get_tensor()._share_data_with(held.get_tensor())
        else:
            values = values_of(scope, var.name)
            is_weight = var.is_parameter and not var.name.endswith(DATA_NORM_SUFFIXES)
            set_values(zeroed, var.name, np.zeros_like(values) if is_weight else values)
    return zeroed
