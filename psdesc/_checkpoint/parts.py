"""The names of a saved table's parts: one for each shard if it is sparse, and for each server if dense."""

import re

PART_FILE = re.compile(r"part-(?P<server>\d+)(?:-(?P<shard>\d+))?(?:\.gz)?")
GZIP_SUFFIX = ".gz"
"""Paddle goes by this to unpack a part, whatever its content and the descriptor say."""


def part_name(server: int, shard: int | None = None, *, gzipped: bool) -> str:
    name = f"part-{server:03d}" if shard is None else f"part-{server:03d}-{shard:05d}"
    return name + GZIP_SUFFIX if gzipped else name
