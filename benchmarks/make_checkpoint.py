"""`FOLDER ROWS [SHARDS]` writes a sparse table with random 64-bit keys, and numbers of six digits.

This is a process of its own, since a child's peak memory is never reported below its parent's.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from isal import igzip

from benchmarks.checkpoints import SHARDS
from psdesc._checkpoint.blocks import as_texts, bytes_of, joined

_DISTINCT_ROWS = 50_000
"""Their text is far longer than gzip's window, so repeating it under other keys helps no side."""


def write(folder: Path, rows: int, shards: int = SHARDS) -> None:
    (folder / "000").mkdir(parents=True)
    random = np.random.default_rng(0)
    shows, weights = random.geometric(0.05, _DISTINCT_ROWS), random.normal(0, 0.1, (_DISTINCT_ROWS, 11))
    weights[:, [1, -1]] **= 2
    values = pa.array(
        b"0 0 %g %d %d " % (show / 10, show, show // 20) + b" ".join(b"%.6g" % weight for weight in row)
        for show, row in zip(shows.tolist(), weights.tolist(), strict=True)
    )
    for shard in range(shards):
        with (folder / f"000/part-{shard * 2 // shards:03d}-{shard:05d}.gz").open("wb") as part:
            for start in range(0, rows // shards, _DISTINCT_ROWS):
                count = min(_DISTINCT_ROWS, rows // shards - start)
                keys = random.integers(0, 2**64 // shards, count, np.uint64) * np.uint64(shards) + np.uint64(
                    shard
                )
                part.write(igzip.compress(bytes_of(joined([as_texts(keys), values[:count]])), 1))


if __name__ == "__main__":
    write(Path(sys.argv[1]), *map(int, sys.argv[2:]))
