"""A geo table: servers only add up the trainers' differences."""

from collections.abc import Iterator

from psdesc._base.findings import Finding
from psdesc._job.tables import JobTable
from psdesc._validate import rules
from psdesc._validate.sparse import check_no_shards


def check_geo(table: JobTable) -> Iterator[Finding]:
    common = table.node.child("common")
    stored, declared = next(iter(common.message.dims), 0), common.message.table_dim
    # Without a program, two of the three fields outvote the third.
    width = table.wanted.size if table.wanted else declared if declared == stored else table.embedx_dim
    fields = {"embedx_dim": (table.accessor_node, table.embedx_dim), "dims": (common, stored)}
    if wrong := {name: entry for name, entry in fields.items() if entry[1] != width}:
        values = " and ".join(f"`{name}` {value}" for name, (_, value) in wrong.items())
        message = (
            f"{{Table}} has {values}, but its embedding is {width} wide. Rows are cut at the wrong places, "
            "so they are scrambled or the server crashes."
        )
        name, (node, _) = next(iter(wrong.items()))
        fix = f"Set {' and '.join(f'`{name}`' for name in wrong)} to {width}."
        yield table.finding(rules.ROW_WIDTH, node, name, message, fix)
    elif declared not in (0, width):
        message = f"{{Table}} has `table_dim` {declared}, but its rows are {width} wide."
        yield table.finding(rules.UNREAD_VALUE, common, "table_dim", message, f"Set it to {width}.")
    if common.message.name != "sum":
        message = f"{{Table}} has the rule `name` `{common.message.name}`, but a geo table always adds."
        yield table.finding(rules.UNREAD_VALUE, common, "name", message, 'Write "sum".')
    yield from check_no_shards(table)
