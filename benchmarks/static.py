"""generate, validate, diff and check."""

import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import PADDLE_JOB, PSDESC, ROOT, Bench, Command, Row, run

STRATEGY = ROOT / "examples/criteo_dnn/async.yaml"


def generate(program: Path, out: Path, strategy: Path = STRATEGY) -> Command:
    shape = ("--servers", 2, "--trainers", 2)
    return [*PSDESC, "generate", "--program", program, "--strategy", strategy, *shape, "--out", out]


def against_paddle(bench: Bench) -> Iterator[Row]:
    for model, name, factor, most_mib in (
        ("criteo", "Criteo DNN", 6, 60),
        ("tables100", "100 tables", 30, 0),
    ):
        our_out, paddle_out = bench.folder / f"{model}.ours", bench.folder / f"{model}.paddle"
        # A run of a fraction of a second needs more rounds to stand out from noise.
        ours, paddle = replace(bench, rounds=bench.rounds * (7 if model == "criteo" else 1)).compare(
            generate(bench.program(model), our_out), [*PADDLE_JOB, "generate", model, paddle_out]
        )
        # Both sides must have done the same work.
        run([*PSDESC, "diff", paddle_out / "server.prototxt", our_out / "server.prototxt"])
        ratio = paddle.seconds / ours.seconds
        target = f"{factor}x" + f", under {most_mib} MiB" * bool(most_mib)
        met = ratio >= factor and (not most_mib or ours.mib < most_mib)
        yield Row(f"`generate`, {name}", str(ours), f"Paddle: {paddle}", f"{ratio:.1f}x faster", target, met)


def at_scale(bench: Bench) -> Iterator[Row]:
    changed = bench.folder / "changed.yaml"
    changed.write_text(
        STRATEGY.read_text() + "table_parameters: {table50: {accessor: {embedx_threshold: 5}}}\n"
    )
    commands: dict[str, list[Command]] = {"generate": [], "validate": [], "diff": []}
    for count in (100, 1000):
        program, old, new = bench.program(f"tables{count}"), *(bench.folder / f"{s}{count}" for s in "ab")
        run(generate(program, new, changed))
        commands["generate"].append(generate(program, old))
        commands["validate"].append([*PSDESC, "validate", old, "--program", program])
        commands["diff"].append([*PSDESC, "diff", old, new])
    for name, pair in commands.items():
        small, large = bench.compare(*pair, exit_code=int(name == "diff"))
        ratio = large.seconds / small.seconds
        against, met = f"100 tables: {small.seconds:.2f} s", ratio <= 12 and large.mib < 400
        yield Row(f"`{name}`, 1,000 tables", str(large), against, f"{ratio:.1f}x", "12x, under 400 MiB", met)
    plain_diff = [sys.executable, "-m", "benchmarks.plain_diff", old, new]
    ours, plain = bench.compare(commands["diff"][1], plain_diff, exit_code=1)
    ratio = plain.seconds / ours.seconds
    work, against = "`diff`, 1,000 tables, one changed", f"parse and DeepDiff: {plain}"
    yield Row(work, str(ours), against, f"{ratio:.1f}x faster", "2x", ratio >= 2)


def project(bench: Bench, model: str, count: int) -> Path:
    """Each job has a program file and a strategy of its own."""
    folder, jobs = bench.folder / f"project.{model}.{count}", ""
    for index in range(count):
        job = shutil.copytree(bench.program(model), folder / f"job{index}")
        (job / "strategy.yaml").write_text(STRATEGY.read_text().replace("0.001", f"0.001{index}"))
        jobs += f"  {job.name}: {{program: {job.name}, strategy: {job.name}/strategy.yaml}}\n"
    (folder / "psdesc.yaml").write_text(f"defaults: {{servers: 2, trainers: 2}}\njobs:\n{jobs}")
    run([*PSDESC, "accept", "--project", folder])
    return folder


def many_jobs(bench: Bench) -> Iterator[Row]:
    projects = (project(bench, "criteo", count) for count in (1, 50))
    one, many = bench.compare(*([*PSDESC, "check", "--no-smoke", "--project", each] for each in projects))
    ratio = many.seconds / one.seconds
    against = f"one job: {one.seconds:.2f} s"
    yield Row("`check --no-smoke`, 50 jobs", str(many), against, f"{ratio:.1f}x", "under 10x", ratio < 10)
