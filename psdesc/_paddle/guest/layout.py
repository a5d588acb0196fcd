"""Which tables Paddle gave a program. It numbers them from the program, whatever the descriptors say."""

from __future__ import annotations

from typing import Any, NamedTuple

from paddle.distributed.ps.utils.public import get_the_one_recv_context

from psdesc._catalog.ops import gradient_of
from psdesc._paddle.guest.fleet_job import Built


class Layout(NamedTuple):
    dense: dict[int, dict[str, tuple[int, ...]]]
    """For each table, its variables' shapes, in order."""
    sparse: dict[int, tuple[str, tuple[int, ...]]]
    """For each table, its variable's name and shape."""


def layout_of(built: Built, runtime: Any) -> Layout:
    """Only after `init_worker`."""
    layout, block = Layout({}, {}), built.origin.global_block()
    dense_names = get_the_one_recv_context(runtime.context)
    for context in runtime._send_ctx.values():
        table_id = context.table_id()
        if context.is_sparse():
            name = gradient_of(context.origin_varnames()[0])
            if name in built.plan.trained:
                layout.sparse[table_id] = name, block.var(name).shape
        elif context.program_id() == id(built.origin) and dense_names.get(table_id):
            layout.dense[table_id] = {name: block.var(name).shape for name in dense_names[table_id]}
    return layout
