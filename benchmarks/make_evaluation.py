"""`TABLE FOLDER DENSE_VALUES` writes two checkpoints of the Criteo example, and data for both.

FOLDER/large has the sparse TABLE, and FOLDER/small its first tenth. FOLDER/data has 200,000 examples in two
files, whose ids are keys of both. As in click logs, a few ids are frequent and most are rare.
"""

import sys
from itertools import islice
from pathlib import Path

import numpy as np
from isal import igzip

from benchmarks.checkpoints import ROWS, SHARDS
from benchmarks.evaluate import EXAMPLES
from psdesc._checkpoint.blocks import as_texts, bytes_of, joined


def write(table: Path, folder: Path, dense_values: int) -> None:
    random, keys = np.random.default_rng(0), []
    for name in ("small/000", "small/001", "large", "data"):
        (folder / name).mkdir(parents=True)
    for part in table.iterdir():
        with igzip.open(part) as file:
            lines = list(islice(file, ROWS // 10 // SHARDS))
        (folder / "small/000" / part.name).write_bytes(igzip.compress(b"".join(lines), 1))
        keys += [int(line.partition(b" ")[0]) for line in lines]
    weights, block = random.normal(0, 0.2, dense_values), dense_values // 2 + 1
    for rank in range(2):
        text = "".join(f"{weight:.6g} 0 0 0 0\n" for weight in weights[rank * block : (rank + 1) * block])
        (folder / f"small/001/part-{rank:03d}.gz").write_bytes(igzip.compress(text.encode()))
    (folder / "large/000").symlink_to(table)
    (folder / "large/001").symlink_to(folder / "small/001")
    shuffled, count = random.permutation(np.array(keys, np.uint64)), EXAMPLES // 2
    for number in range(2):
        one, columns = as_texts(np.ones(count, np.int64)), []
        ids = shuffled[(len(shuffled) ** random.random((26, count))).astype(np.int64) - 1]
        for values in (random.integers(0, 2, count), *ids):
            columns += [one, as_texts(values)]
        columns += map(as_texts, (np.full(count, 13), *random.random((13, count), np.float32).round(4)))
        (folder / f"data/part-{number}").write_bytes(bytes_of(joined(columns)))


if __name__ == "__main__":
    write(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
