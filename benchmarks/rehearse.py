"""A rehearsal of the example script, against a plain launch of it."""

import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import PADDLE_PYTHON, PSDESC, ROOT, Bench, Command, Row, at_most

EXAMPLE = ROOT / "examples/fleet_script"
_COPIES_IN_A_FILE, _FILES_PER_CORE = 2000, 16
"""A million lines in each file, and more than the default budget reads."""
_PRIVATE = ("unshare", "-rnupf", "--kill-child", "--mount-proc", "sh", "-c")
_PRIVATE += ('ip link set lo up; hostname localhost; exec "$@"', "sh")


def launch_and_rehearsal(bench: Bench, launched: Command, rehearsed: Command) -> tuple[Command, Command]:
    """Of a script with its arguments."""
    fleetrun = (PADDLE_PYTHON, "-m", "paddle.distributed.fleet.launch", "--log_dir", bench.folder / "log")
    # Paddle writes its TrainerDesc to the working folder.
    plain = ("env", "-C", bench.folder, *_PRIVATE, *fleetrun, "--server_num=2", "--worker_num=2", *launched)
    return plain, (*PSDESC, "rehearse", "--servers", 2, "--trainers", 2, "--", PADDLE_PYTHON, *rehearsed)


def _copies(file: Path, count: int) -> Path:
    """A folder of so many links to it."""
    folder = file.with_name(f"{count}-files")
    folder.mkdir()
    for index in range(count):
        (folder / f"part-{index}.csv").hardlink_to(file)
    return folder


def against_a_launch(bench: Bench) -> Iterator[Row]:
    script = (EXAMPLE / "train.py", "--output", bench.folder / "saved")
    plain, rehearsal = launch_and_rehearsal(bench, (*script, "--epochs", 1), script)
    launch, small = bench.compare(plain, rehearsal)
    if not (bench.folder / "saved/0/000").is_dir():  # `fleetrun` exits 0 whatever happens
        raise SystemExit("The plain launch saved no model.")
    yield at_most(1.5, "`rehearse`, 100 epochs", small, "`fleetrun`, one epoch", launch)

    part, cores = bench.folder / "part", len(os.sched_getaffinity(0))
    part.write_bytes((EXAMPLE / "data/clicks.csv").read_bytes() * _COPIES_IN_A_FILE)
    large, huge = (_copies(part, count * cores) for count in (_FILES_PER_CORE, 100 * _FILES_PER_CORE))
    whole = (*rehearsal[:2], "--all-data", *rehearsal[2:], "--data", large)
    # A rehearsal lets the reader buffer its output, whatever this shell has set.
    each_file = f'PYTHONUNBUFFERED= {PADDLE_PYTHON} {EXAMPLE / "reader.py"} < "$0" > /dev/null'
    alone = ("sh", "-c", f"find {large} -type f | xargs -n 1 -P {cores} sh -c '{each_file}'")
    sampled, sampled_huge, checked, reader = bench.compare(
        (*rehearsal, "--data", large), (*rehearsal, "--data", huge), whole, alone
    )
    yield at_most(1.2, "`rehearse`, 100 times the data", sampled_huge, "data that fills the budget", sampled)
    checking = checked._replace(seconds=checked.seconds - small.seconds)
    yield at_most(
        1.5, "`rehearse --all-data`, less a rehearsal of the sample", checking, "the reader alone", reader
    )
