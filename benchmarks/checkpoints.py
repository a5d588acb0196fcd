"""migrate and inspect, against the shell's tools on the same cores."""

import json
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import PSDESC, ROOT, Bench, Command, Row, run
from benchmarks.static import generate

SHARDS, ROWS = 16, 10_000_000
_MOST_MIB = 400


def descriptors(bench: Bench, name: str, shards: int = SHARDS, rule: str = "SparseAdaGradSGDRule") -> Path:
    """Of a job with one sparse table of width 9."""
    rules = {f"{part}_sgd_param": {"name": rule} for part in ("embed", "embedx")}
    accessor = {"accessor_class": "SparseAccessor", "embedx_dim": 8, "fea_dim": 11, **rules}
    strategy = {
        "runner": {"sync_mode": "async"},
        "hyper_parameters": {"optimizer": {"class": "Adam", "learning_rate": 0.001}},
        "table_parameters": {"SparseFeatFactors": {"shard_num": shards, "accessor": accessor}},
    }
    file = bench.folder / f"{name}.yaml"
    file.write_text(json.dumps(strategy))
    run(generate(ROOT / "examples/criteo_dnn", bench.folder / name, file))
    return bench.folder / name


def checkpoint(bench: Bench, rows: int) -> Path:
    folder = bench.folder / f"checkpoint{rows}"
    if not folder.exists():
        run([sys.executable, "-m", "benchmarks.make_checkpoint", folder, rows])
    return folder


def migrate(bench: Bench, source: Path, new: Path) -> Command:
    """Only the sparse table is timed."""
    out, old = bench.folder / "migrated", descriptors(bench, "old")
    words = [*PSDESC, "migrate", source, "--from", old, "--to", new, "--reset", "dense", "--out", out]
    return ["sh", "-c", 'rm -rf "$0" && exec "$@"', out, *words]


def on_every_core(pipeline: str, source: Path, out: Path) -> Command:
    cores = len(os.sched_getaffinity(0))
    each = f'zcat "$1" | {pipeline} > "$0/${{1##*/}}"'
    script = f'rm -rf "$1" && mkdir "$1" && ls "$0"/000/* | xargs -P {cores} -n 1 sh -c \'{each}\' "$1"'
    return ["sh", "-c", script, source, out]


def converting(bench: Bench) -> Iterator[Row]:
    source = checkpoint(bench, ROWS)
    resharded, changed, shell = bench.compare(
        migrate(bench, source, descriptors(bench, "resharded", shards=25)),
        migrate(bench, source, descriptors(bench, "changed", rule="SparseAdamSGDRule")),
        on_every_core("gzip -1", source, bench.folder / "repacked"),
    )
    against = f"`zcat \\| gzip -1`: {shell.seconds:.2f} s"
    for work, ours, factor in (("16 shards to 25", resharded, 2), ("AdaGrad to Adam", changed, 1)):
        ratio = shell.seconds / ours.seconds
        yield Row(
            f"`migrate`, {work}", str(ours), against, f"{ratio:.2f}x as fast", f"{factor}x", ratio >= factor
        )


def inspecting(bench: Bench) -> Iterator[Row]:
    source = checkpoint(bench, ROWS)
    ours, shell = bench.compare(
        [*PSDESC, "inspect", source, "--descriptors", descriptors(bench, "old"), "--table", 0],
        on_every_core("wc", source, bench.folder / "counted"),
    )
    ratio, against = ours.seconds / shell.seconds, f"`zcat \\| wc`: {shell.seconds:.2f} s"
    yield Row("`inspect`", str(ours), against, f"{ratio:.2f}x the time", "at most 2x", ratio <= 2)


def growing(bench: Bench) -> Iterator[Row]:
    new = descriptors(bench, "both", shards=1000, rule="SparseAdamSGDRule")
    sources = [checkpoint(bench, rows) for rows in (ROWS // 10, ROWS)]
    for name, commands in (
        ("migrate", [migrate(bench, source, new) for source in sources]),
        ("inspect", [[*PSDESC, "inspect", source] for source in sources]),
    ):
        small, large = replace(bench, rounds=1).compare(*commands)
        ratio, met = large.seconds / small.seconds, max(small.mib, large.mib) < _MOST_MIB
        work, target = f"`{name}`, 10 million rows", f"12x, under {_MOST_MIB} MiB"
        yield Row(work, str(large), f"1 million: {small}", f"{ratio:.1f}x", target, met and ratio <= 12)
