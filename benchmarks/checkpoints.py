"""migrate and inspect, against the shell's tools on the same cores."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

import psdesc
from benchmarks.measure import PSDESC, ROOT, Bench, Command, Row
from psdesc._checkpoint.blocks import as_texts, bytes_of, gzipped, joined
from psdesc._checkpoint.workers import cores

SHARDS, ROWS, MANY_ROWS = 16, 4_000_000, 10_000_000
_DISTINCT_ROWS = 50_000
"""Their text is far longer than gzip's window, so repeating it under other keys helps no side."""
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
    psdesc.generate(ROOT / "examples/criteo_dnn", strategy, servers=2, trainers=1, out=bench.folder / name)
    return bench.folder / name


def checkpoint(bench: Bench, rows: int) -> Path:
    """Random 64-bit keys, and numbers of six digits, as Paddle writes them."""
    folder = bench.folder / f"checkpoint{rows}"
    if folder.exists():
        return folder
    (folder / "000").mkdir(parents=True)
    random = np.random.default_rng(0)
    shows, weights = random.geometric(0.05, _DISTINCT_ROWS), random.normal(0, 0.1, (_DISTINCT_ROWS, 11))
    weights[:, [1, -1]] **= 2
    values = pa.array(
        b"0 0 %g %d %d " % (show / 10, show, show // 20) + b" ".join(b"%.6g" % weight for weight in row)
        for show, row in zip(shows.tolist(), weights.tolist(), strict=True)
    )
    for shard in range(SHARDS):
        with (folder / f"000/part-{shard * 2 // SHARDS:03d}-{shard:05d}.gz").open("wb") as part:
            for start in range(0, rows // SHARDS, _DISTINCT_ROWS):
                count = min(_DISTINCT_ROWS, rows // SHARDS - start)
                keys = random.integers(0, 2**64 // SHARDS, count, np.uint64) * np.uint64(SHARDS) + np.uint64(
                    shard
                )
                part.write(gzipped(bytes_of(joined([as_texts(keys), values[:count]]))))
    return folder


def migrate(bench: Bench, source: Path, new: Path) -> Command:
    """Only the sparse table is timed."""
    out, old = bench.folder / "migrated", descriptors(bench, "old")
    words = [*PSDESC, "migrate", source, "--from", old, "--to", new, "--reset", "dense", "--out", out]
    return ["sh", "-c", 'rm -rf "$0" && exec "$@"', out, *words]


def on_every_core(pipeline: str, source: Path, out: Path) -> Command:
    each = f'zcat "$1" | {pipeline} > "$0/${{1##*/}}"'
    script = f'rm -rf "$1" && mkdir "$1" && ls "$0"/000/* | xargs -P {cores()} -n 1 sh -c \'{each}\' "$1"'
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
    sources = [checkpoint(bench, rows) for rows in (MANY_ROWS // 10, MANY_ROWS)]
    for name, commands in (
        ("migrate", [migrate(bench, source, new) for source in sources]),
        ("inspect", [[*PSDESC, "inspect", source] for source in sources]),
    ):
        small, large = Bench(bench.folder, 1, bench.device).compare(*commands)
        ratio, met = large.seconds / small.seconds, max(small.mib, large.mib) < _MOST_MIB
        work, target = f"`{name}`, 10 million rows", f"12x, under {_MOST_MIB} MiB"
        yield Row(work, str(large), f"1 million: {small}", f"{ratio:.1f}x", target, met and ratio <= 12)
    shutil.rmtree(sources[-1])
