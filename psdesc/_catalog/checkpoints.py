"""How a checkpoint's folders and files are named."""

import re

PART_FILE = re.compile(r"part-(?P<server>\d+)(?:-(?P<shard>\d+))?(?P<gzip>\.gz)?")
SIGNIFICANT_DIGITS = 6


def table_folder(table_id: int) -> str:
    return f"{table_id:03d}"


def part_file(server: int, shard: int | None = None, *, gzip: bool) -> str:
    """Sparse tables write one file per shard, dense tables one per server."""
    return f"part-{server:03d}{'' if shard is None else f'-{shard:05d}'}{'.gz' if gzip else ''}"
