"""evaluate against real Paddle's inference, and what verification adds to a migration."""

import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.checkpoints import ROWS, SHARDS, checkpoint, descriptors
from benchmarks.measure import PADDLE_JOB, PSDESC, ROOT, Bench, Command, Row, run

EXAMPLES = 200_000
PROGRAM = ROOT / "examples/criteo_dnn"
_IMPORT_TORCH = "import gc, sys; gc.set_threshold(200_000); import torch"
"""Under the setting that psdesc's own process has."""


def inputs(bench: Bench) -> Path:
    folder = bench.folder / "evaluation"
    if not folder.exists():
        sizes = re.findall(r"fea_dim: (\d+)", (descriptors(bench, "old") / "server.prototxt").read_text())
        table = checkpoint(bench, ROWS) / "000"
        run([sys.executable, "-m", "benchmarks.make_evaluation", table, folder, max(map(int, sizes))])
    return folder


def evaluate(bench: Bench, saved: Path, data: Path) -> Command:
    job = ("--descriptors", descriptors(bench, "old"), "--program", PROGRAM)
    return [*PSDESC, "evaluate", saved, *job, "--data", data, "--device", bench.device]


def against_paddle(bench: Bench) -> Iterator[Row]:
    saved, data = inputs(bench) / "small", inputs(bench) / "data"
    paddle = [*PADDLE_JOB[:-1], ROOT / "benchmarks/paddle_inference.py", saved, data, SHARDS]
    ours, theirs = bench.compare(evaluate(bench, saved, data), paddle)
    ratio, against = theirs.seconds / ours.seconds, f"`infer_from_dataset`: {theirs.seconds:.2f} s"
    work = f"`evaluate`, 1 million rows, {EXAMPLES:,} examples"
    yield Row(work, str(ours), against, f"{ratio:.2f}x as fast", "2x", ratio >= 2)


def growing(bench: Bench) -> Iterator[Row]:
    folder, tenfold = inputs(bench), bench.folder / "tenfold"
    tenfold.mkdir()
    for index, file in enumerate(10 * sorted((folder / "data").iterdir())):
        (tenfold / f"part-{index:02d}").hardlink_to(file)
    usual, more_rows, more_data = replace(bench, rounds=1).compare(
        evaluate(bench, folder / "small", folder / "data"),
        evaluate(bench, folder / "large", folder / "data"),
        evaluate(bench, folder / "small", tenfold),
    )
    memory, time = more_rows.mib / usual.mib, more_data.seconds / usual.seconds
    for work, cost, result, target, met in (
        ("rows", more_rows, f"{memory:.2f}x the memory", "at most 1.2x", memory <= 1.2),
        ("data", more_data, f"{time:.1f}x the time", "at most 11x", time <= 11),
    ):
        yield Row(f"`evaluate`, ten times the {work}", str(cost), f"a tenth: {usual}", result, target, met)


def verifying(bench: Bench) -> Iterator[Row]:
    """Both sides import torch first. The second then hides it, so its migration is not verified."""
    source, out = inputs(bench) / "large", bench.folder / "migrated"
    jobs = ("--from", descriptors(bench, "old"), "--to", descriptors(bench, "resharded", shards=25))
    arguments = ("migrate", source, *jobs, "--old-program", PROGRAM, "--program", PROGRAM, "--out", out)

    def migrate(step: str) -> Command:
        script = f"{_IMPORT_TORCH}; {step}; from psdesc.__main__ import main; main()"
        return ["sh", "-c", 'rm -rf "$0" && exec "$@"', out, sys.executable, "-c", script, *arguments]

    commands = migrate("pass"), migrate("sys.modules['torch'] = None")
    if "was verified" not in run(commands[0]).stdout:
        sys.exit("The migration was not verified.")
    verified, plain, torch = bench.compare(*commands, [sys.executable, "-c", _IMPORT_TORCH])
    ours, theirs = verified.seconds - torch.seconds, plain.seconds - torch.seconds
    work, ratio = "`migrate`, 16 shards to 25, verified", ours / theirs
    yield Row(
        work,
        f"{ours:.2f} s",
        f"not verified: {theirs:.2f} s",
        f"{ratio:.2f}x",
        "at most 1.25x",
        ratio <= 1.25,
    )
