"""`make bench`, or `make bench ARGS="throughput --device cuda"`. Exits 1 if a target is missed."""

import argparse
import compileall
import sys
import tempfile
from pathlib import Path

from benchmarks import attach, checkpoints, evaluate, production, rehearse, smoke, static
from benchmarks.measure import PADDLE_PYTHON, ROOT, Bench

PARTS = {
    "generate": static.against_paddle,
    "scale": static.at_scale,
    "check": static.many_jobs,
    "verdict": smoke.time_to_verdict,
    "throughput": smoke.throughput,
    "rehearse": rehearse.against_a_launch,
    "attach": attach.guarding,
    "migrate": checkpoints.converting,
    "inspect": checkpoints.inspecting,
    "growth": checkpoints.growing,
    "evaluate": evaluate.against_paddle,
    "evaluate-growth": evaluate.growing,
    "verify": evaluate.verifying,
    "tables": production.many_tables,
    "pooled": production.pooled_throughput,
    "shards": production.many_shards,
    "load": production.loading,
    "jobs": production.ten_jobs,
    "rehearse-tables": production.rehearsing,
    "migrate-tables": production.migrating,
}
WITHOUT_PADDLE = {"migrate", "inspect", "growth", "evaluate-growth", "verify", "load"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default, all")
    parser.add_argument("--only", action="append", default=[], choices=PARTS, help="the same as a PART")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each command; the median counts")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="of psdesc's smoke runs")
    options = parser.parse_args()
    names = [*options.parts, *options.only] or list(PARTS)
    if unknown := set(names) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)!r}")
    if not PADDLE_PYTHON.exists() and not WITHOUT_PADDLE.issuperset(names):
        parser.error("real Paddle is not installed: `make paddle` does that where it has a wheel")
    # As pip does on installing, and has done for Paddle.
    compileall.compile_dir(ROOT / "psdesc", quiet=1)
    print("| Work | psdesc | Against | Result | Target | Met |\n|---|---|---|---|---|---|")
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options.rounds, options.device)
        for name in names:
            for row in PARTS[name](bench):
                print(f"| {' | '.join(row[:-1])} | {'yes' if row.met else 'no'} |", flush=True)
                missed |= not row.met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
