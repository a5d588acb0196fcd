"""Jobs of production size: hundreds of slots and tables, a thousand shards, a million rows."""

import random
import shutil
import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.checkpoints import checkpoint, descriptors
from benchmarks.measure import PSDESC, ROOT, Bench, Command, Row, at_most, peak_in_all, run
from benchmarks.rehearse import launch_and_rehearsal
from benchmarks.smoke import ON_PADDLE, reported_rate
from benchmarks.static import STRATEGY, generate, project

_MOST_MIB = 600
STEPS, BATCH = 60, 256


def job(bench: Bench, model: str, *, threads: int = 16, shards: int | None = None, tables: int = 1) -> Path:
    folder, strategy = bench.folder / f"{model}.{threads}.{shards}", bench.folder / "production.yaml"
    options = "".join(f"table_parameters.table{n}.shard_num: {shards}\n" for n in range(tables) if shards)
    strategy.write_text(STRATEGY.read_text().replace("thread_num: 16", f"thread_num: {threads}") + options)
    run(generate(bench.program(model), folder, strategy))
    return folder


def smoke(bench: Bench, model: str, **options: int) -> Command:
    return [*PSDESC, "smoke", job(bench, model, **options), "--program", bench.program(model)]


def many_tables(bench: Bench) -> Iterator[Row]:
    models = ("tables1", "tables100", "tables1000x4")
    one, hundred, thousand = bench.compare(*([*smoke(bench, m), "--device", bench.device] for m in models))
    yield at_most(2, "`smoke`, 100 tables", hundred, "1 table", one)
    yield at_most(10, "`smoke`, 1,000 tables and 4,000 slots", thousand, "1 table", one)


def pooled_throughput(bench: Bench) -> Iterator[Row]:
    def rate(rounds: int, threads: int, *engine: str | Path) -> float:
        command = [*smoke(bench, "pooled400", threads=threads), "--steps", STEPS, "--batch-size", BATCH]
        (costs,) = replace(bench, rounds=rounds).runs([*command, "--format", "json", *engine])
        return statistics.median(map(reported_rate, costs))

    # A run on Paddle takes a minute.
    paddle, threads = max((rate(1, threads, *ON_PADDLE), threads) for threads in (1, 2, 4))
    ours = rate(bench.rounds, threads, "--device", bench.device)
    against, ratio = f"Paddle, {threads} thread(s): {paddle:,.0f}", ours / paddle
    work = "`smoke` throughput, 400 pooled slots"
    yield Row(work, f"{ours:,.0f} examples/s", against, f"{ratio:.2f}x Paddle", "3x", ratio >= 3)


def many_shards(bench: Bench) -> Iterator[Row]:
    few, many = bench.compare(
        *([*smoke(bench, "tables1", threads=2, shards=n), *ON_PADDLE] for n in (10, 1000))
    )
    yield at_most(2, "`smoke --engine paddle`, 1,000 shards", many, "10 shards", few)


def loading(bench: Bench) -> Iterator[Row]:
    program, files = ROOT / "examples/criteo_dnn", descriptors(bench, "loaded")
    command, own = [*PSDESC, "smoke", files, "--program", program, "--device", "cpu"], bench.folder / "own"
    run([*command, "--save", own])
    plain = peak_in_all(command)
    for rows, name in ((10**6, "1 million rows"), (10**7, "10 million rows, sampled")):
        folder = bench.folder / f"load{rows}"
        shutil.copytree(own / "001", folder / "001")
        (folder / "000").symlink_to(checkpoint(bench, rows) / "000")
        cost = peak_in_all([*command, "--load", folder])
        met = cost.mib < _MOST_MIB and ("sampled" in cost.stdout) == ("sampled" in name)
        result, target = f"{cost.mib:.0f} MiB in all", f"under {_MOST_MIB} MiB"
        yield Row(f"`smoke --load`, {name}", str(cost), f"no checkpoint: {plain}", result, target, met)


def ten_jobs(bench: Bench) -> Iterator[Row]:
    commands = ([*PSDESC, "check", "--project", project(bench, "tables1", count)] for count in (1, 10))
    one, ten = bench.compare(*([*command, "--device", bench.device] for command in commands))
    yield at_most(4, "`check`, 10 jobs", ten, "one job", one)


def rehearsing(bench: Bench) -> Iterator[Row]:
    """Paddle's own `minimize` is quadratic in the tables, so a thousand would take it most of an hour."""
    folder, draw = bench.folder / "trained", random.Random(0)
    folder.mkdir()
    samples = ([n % 2, *(draw.randrange(1, 50) * 2 + n % 2 for _ in range(400))] for n in range(640))
    (folder / "samples.txt").write_text("".join(" ".join(f"1 {x}" for x in line) + "\n" for line in samples))
    script = (ROOT / "benchmarks/paddle_job.py", "train", "tables100x4", folder)
    launch, rehearsal = replace(bench, rounds=1).compare(*launch_and_rehearsal(bench, script, script))
    if not (folder / "saved/099").is_dir():
        raise SystemExit("The plain launch saved no model.")
    yield at_most(1.5, "`rehearse`, 100 tables and 400 slots", rehearsal, "`fleetrun`", launch)


def migrating(bench: Bench) -> Iterator[Row]:
    commands = []
    for count in (100, 1000):
        models = (f"tables{count}x4", f"tables{count + 1}x4")
        old, new = (job(bench, model, shards=2, tables=count) for model in models)
        saved, out, programs = (
            bench.folder / f"saved{count}",
            bench.folder / "out",
            map(bench.program, models),
        )
        run([*PSDESC, "smoke", old, "--program", bench.program(models[0]), "--steps", 5, "--save", saved])
        words = [*PSDESC, "migrate", saved, "--from", old, "--to", new, "--out", out]
        words += [
            word for pair in zip(("--old-program", "--program"), programs, strict=True) for word in pair
        ]
        commands.append(["sh", "-c", 'rm -rf "$0" && exec "$@"', out, *words])
    small, large = replace(bench, rounds=1).compare(*commands)
    yield at_most(12, "`migrate`, a table added to 1,000", large, "to 100", small)
