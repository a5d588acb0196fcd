"""What the guard of `attach` costs a real launch: for a load, and for each batch."""

import json
import statistics
import sys
from collections.abc import Iterator

from benchmarks.measure import PADDLE_PYTHON, PSDESC, ROOT, Bench, Command, Cost, Row, at_most, run
from benchmarks.rehearse import _PRIVATE

_PARTS, _MOST_SECONDS = 1000, 2


def guarding(bench: Bench) -> Iterator[Row]:
    folder = bench.folder / "guarded"
    older = {rows: folder / f"rows{rows}" for rows in (10**6, 10**7)}
    for rows, checkpoint in older.items():
        run([sys.executable, "-m", "benchmarks.make_checkpoint", checkpoint, rows, _PARTS])
    fleetrun = (PADDLE_PYTHON, "-m", "paddle.distributed.fleet.launch", "--log_dir", folder / "log")
    script = (
        *fleetrun,
        "--server_num=1",
        "--worker_num=1",
        ROOT / "benchmarks/guarded_job.py",
        folder,
        _PARTS,
    )

    def times(prefix: Command) -> dict[str, float]:
        (folder / "times.json").unlink(missing_ok=True)  # `fleetrun` exits 0 whatever happens
        run([*_PRIVATE, *prefix, *script, *older.values()])
        return dict(json.loads((folder / "times.json").read_text()))

    rounds = [(times(()), times((*PSDESC, "attach", "--"))) for _ in range(bench.rounds)]
    plain, guarded = (
        {k: statistics.median(t[k] for t in side) for k in side[0]} for side in zip(*rounds, strict=True)
    )
    few, many, recorded = (guarded[name] for name in (*(each.name for each in older.values()), "saved"))
    yield Row(
        f"`attach`, a load of {_PARTS:,} parts and 10 million rows",
        f"{many:.2f} s",
        f"1 million: {few:.2f} s; a small one with a record: {recorded:.2f} s",
        f"{many / few:.2f}x",
        f"under {_MOST_SECONDS} s",
        max(few, many, recorded) < _MOST_SECONDS,
    )
    costs = Cost(guarded["training"], 0), Cost(plain["training"], 0)
    yield at_most(1.05, "`attach`, 2,000 batches", costs[0], "no prefix", costs[1])
