"""All of a launch's data: the files of every round, the reader's output for them, and passes without any."""

import gzip
import json
import sys
from pathlib import Path

import pytest

import psdesc
from psdesc._processes.events import Channel
from psdesc._processes.reporter import Reporter
from psdesc._run.rehearsal.readers import read_data
from tests.rehearse.jobs import assert_said, ending_with, lay_out

LINES = "".join(f"{n % 2},{n % 7 + 1},{n % 11 + 1}\n" for n in range(2048))

DAYS = """
for day in range(1, 10):
    files = sorted(map(str, Path(f"days/{day}").glob("part-*"))) + (["days/lost"] if day == 7 else [])
    dataset.set_filelist(fleet.util.get_file_shard(files))
    train(dataset)
    fleet.save_persistables(executor, f"output/{day}")
    Path(f"output/{day}/DONE").touch()
    if day == 7:
        __import__("os").listdir("days/70")
fleet.stop_worker()
"""


@pytest.mark.paddle
@pytest.mark.slow
def test_each_fault_of_the_days_that_are_cut_is_found(python):
    lay_out(Path(), reader={"int(product) + 100": "hash(product) % 999983 + 1"})
    ending_with(DAYS)
    dying = LINES.splitlines(keepends=True)
    dying[599] = "oops\n"
    for name, content in {
        "1/part-0": LINES,
        "3/part-0": "".join(dying),
        "3/part-1": LINES,
        "4/part-0.gz": gzip.compress(LINES.encode() * 20)[:-40],
        "4/part-1.gz": gzip.compress(LINES.encode()),
        "5/part-0": LINES + "1,x,1\n",
        "5/part-1": LINES,
        **{f"{day}/part-{n}": LINES for day in (6, 7, 9) for n in (0, 1)},
    }.items():
        Path("days", name).parent.mkdir(parents=True, exist_ok=True)
        Path("days", name).write_bytes(content if isinstance(content, bytes) else content.encode())
    report = psdesc.rehearse([python, "train.py"], trainers=2)
    assert_said(
        report,
        r"warning launch-no-data <dataset.set_filelist.*> Trainer 1 gets no example.* fewer files \(1\)",
        r"error launch-no-data <dataset.set_filelist.*> Pass 2 of 7 gets no example.* has no files",
        r"error reader-fails <click, shopper.*> .*`days/3/part-0` after 599 lines .* has 2,048.*ValueError",
        r"error launch-no-data .*`days/4/part-0.gz` is cut short",
        r"error data-line .*Line 2049 of what the reader makes of `days/5/part-0`.*`shopper`",
        r"error launch-no-data .*`days/lost` does not exist",
        r"error launch-no-data <__import__.*finds no `days/70`",
        r"error reader-unstable-ids .*for `product`: Python salts `hash\(\)`",
    )
    assert " of 12 files (" in report.details["summary"]


IN_MEMORY = """
files = ["data/clicks.csv"]
never = made(files)
executor.train_from_dataset(program, never)

early = made([])
early.load_into_memory()
early.set_filelist(files)
executor.train_from_dataset(program, early)

released = made(files)
released.load_into_memory()
for epoch in range(2):
    train(released)
    released.release_memory()

stale = made(files)
stale.load_into_memory()
stale.set_filelist(["./data/clicks.csv"])
train(stale)

ahead = made(files)
ahead.preload_into_memory(1)
fleet.stop_worker()
"""


@pytest.mark.paddle
@pytest.mark.slow
def test_each_wrong_order_of_an_in_memory_dataset_is_named(python):
    lay_out(Path())
    ending_with(IN_MEMORY)
    assert_said(
        psdesc.rehearse([python, "train.py"]),
        r"error launch-call-order <.*never\)> .*is not loaded",
        r"error launch-call-order <early.load_into_memory\(\)> .*before `set_filelist`",
        r"error launch-call-order <released.release_memory\(\)> .*no load between",
        r"error launch-call-order <stale.set_filelist.*earlier files again",
        r"error launch-call-order <ahead.preload_into_memory\(1\)> .*aborts",
    )


PREFETCHING = """
day, ahead = 0, made(["days/0"])
ahead.preload_into_memory(1)
while day < 5:
    ahead.wait_preload_done()
    now, day = ahead, day + 1
    if day < 5:
        ahead = made([f"days/{day}"])
        ahead.preload_into_memory(1)
    now.global_shuffle(fleet, 1)
    train(now)
    now.release_memory()
fleet.stop_worker()
"""


@pytest.mark.paddle
@pytest.mark.slow
def test_a_sound_loop_that_prefetches_passes_with_all_of_its_days_read(python):
    lay_out(Path())
    ending_with(PREFETCHING)
    Path("days").mkdir()
    for day in range(5):
        Path(f"days/{day}").write_text(LINES)
    phases = []
    report = psdesc.rehearse(
        [python, "train.py"], all_data=True, on_progress=lambda *phase: phases.append(phase)
    )
    assert_said(report, "note launch-cut <while day")
    assert report.details["summary"].endswith("Read 5 of 5 files and 10,240 of 10,240 lines.")
    assert ("data", "100% read") in phases


class Reading(Reporter):
    """The role that reads, without a launch. Each look at its clock takes `step_s`."""

    seconds = 0

    def clock(self):
        self.seconds += self.step_s
        return self.seconds


def read(folder, command, files, *, budget_s=1e9, step_s=0, repeats=()):
    Channel(folder)
    slots = [(name, [-1, 1], "int64", 0) for name in ("user", "item")]
    reader = {"command": command, "cwd": str(folder), "environment": {}, "slots": slots, "prefixes": 0}
    plan = {"readers": [reader], "roles": 1, "budget_s": budget_s, "repeats": [(0, str(f)) for f in repeats]}
    plan["files"] = [(0, str(file), file.stat().st_size) for file in files]
    (folder / "plan.json").write_text(json.dumps(plan))
    reporter = Reading("reader 0", folder)
    reporter.step_s = step_s
    return read_data(reporter)


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ("zlib.crc32(word.encode())", None),
        ("hash(int(word))", None),
        ("hash(word) % 1000", "salted"),
        ("ids.setdefault(word, random.getrandbits(60))", "renamed"),
        ("random.randrange(10**6)", "random"),
    ],
)
def test_ids_that_change_from_run_to_run_are_told_apart(tmp_path, item, cause):
    (tmp_path / "data").write_text("".join(f"{n % 40}\n" for n in range(600)))
    code = f"import random, sys, zlib\nids = {{}}\nfor word in sys.stdin: print(1, word.strip(), 1, {item})"
    (tmp_path / "reader.py").write_text(code)
    [repeat] = read(tmp_path, f"{sys.executable} reader.py", [], repeats=[tmp_path / "data"])["repeats"]
    assert {key: slots for key, slots in repeat.items() if slots} == ({cause: ["item"]} if cause else {})


def test_a_reader_that_never_ends_shares_the_budget_with_the_other_files(tmp_path):
    files = [tmp_path / f"part-{n}" for n in range(3)]
    for file, text in zip(files, ("1 0 1 0\n", "1 9 1 -3\n1 5 1 7", "1 1 1 2\n"), strict=True):
        file.write_text(text)
    command = (
        'while read -r line || [ "$line" ]; do [ "$line" = "1 0 1 0" ] && sleep 600; echo "$line"; done; true'
    )
    result = read(tmp_path, command, files, budget_s=30, step_s=1)
    assert [(run["is_whole"], run["lines_read"]) for run in result["runs"].values()] == [
        (False, 0),
        (True, 2),
        (True, 1),
    ]
    assert {(1, 1, "1 9 1 -3"), (1, 2, "1 5 1 7")} <= set(result["extremes"])
