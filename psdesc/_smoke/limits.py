"""Bounds on a smoke run, so that a wrong number is refused before memory is taken for it."""

from psdesc._base.errors import cannot_run
from psdesc._descriptors.descriptors import Descriptors

STEPS = 1_000_000
BATCH_SIZE = 100_000
SERVER_FLOATS = 2**30
"""Of all dense tables together, optimizer state included: 4 GiB."""
ROW_FLOATS = 2**16
SHARDS = 2**21
"""Of all sparse tables together. A checkpoint has a file for each."""
_MOST_VECTORS = 4


def check_memory(descriptors: Descriptors) -> None:
    for tables in (descriptors.server_tables, descriptors.client_tables):
        floats = shards = 0
        for table in tables:
            dims = table.node.message.common.dims if table.dialect == "one_ps" else ()
            if table.kind == "dense":
                floats += max(_MOST_VECTORS * table.fea_dim, sum(dims))
            elif table.kind == "sparse":
                shards += table.shard_num
            width = max([table.embedx_dim, *dims[:1]]) if table.kind == "geo" else table.embedx_dim
            largest = "accessor.fea_dim" if table.fea_dim >= max(dims, default=0) else "common.dims[0]"
            for count, limit, what, field in (
                (floats, SERVER_FLOATS, "floats in dense tables", largest),
                (shards, SHARDS, "shards", "shard_num"),
                (width if table.kind != "dense" else 0, ROW_FLOATS, "floats in a row", "accessor.embedx_dim"),
            ):
                if count > limit:
                    message = (
                        f"With {table.label} there are {count:,} {what}; a smoke run's limit is {limit:,}."
                    )
                    raise cannot_run(
                        message, table.node.at(field), fix="Check this number with `psdesc validate`."
                    )
