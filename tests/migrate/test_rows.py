"""Sparse tables, damaged files and the output folder. No program and no Paddle is needed for these."""

import gzip
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import zlib
from itertools import product
from pathlib import Path

import fsspec
import numpy as np
import pytest

import psdesc
from psdesc._core.catalog.update_rules import SPARSE_RULES
from tests.migrate.damage import SPARSE
from tests.migrate.jobs import lines_in, write_checkpoint, write_part
from tests.support import CORPUS, ROOT, run, run_json

PROGRAM = CORPUS / "one_ps/one_slot_async_adam/forward"
RECORDED = CORPUS / "checkpoints/two_servers"
ADAGRAD, ADAM = "SparseAdaGradSGDRule", "SparseAdamSGDRule"
KEYS = [*range(40), 2**63, 2**64 - 1]


def job(out=None, *, shards=4, servers=2, rule=ADAGRAD, keep_model=False, **accessor):
    """Its table `emb` is 8 wide. Without the model in `out`, no migration waits for torch."""
    rules = {f"{part}_sgd_param": {"name": rule} for part in ("embed", "embedx")}
    accessor = {"accessor_class": "SparseAccessor", "embedx_dim": 7, "fea_dim": 10, **rules, **accessor}
    strategy = {
        "runner": {"sync_mode": "async"},
        "hyper_parameters": {"optimizer": {"class": "Adam", "learning_rate": 0.001}},
        "table_parameters": {"emb": {"shard_num": shards, "accessor": accessor}},
    }
    generated = psdesc.generate(PROGRAM, strategy, servers=servers, trainers=1, out=out, force=True)
    if out and not keep_model:
        Path(out, "model.jsonl").unlink()
    return generated


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """`saved` is a checkpoint of the job `old`, and `new` has other shards and servers."""
    monkeypatch.chdir(tmp_path)
    write_checkpoint(job("old"), tmp_path / "saved", KEYS)
    job("new", shards=7, servers=4)
    return tmp_path


COMMAND = ("migrate", "saved", "--from", "old", "--to", "new", "--out", "out")


def contents(folder):
    return {f.relative_to(folder).as_posix(): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def as_read(files):
    """ISA-L now and then packs the same text into other bytes, so sizes are left out too."""
    texts = {name: gzip.decompress(data) if name.endswith(".gz") else data for name, data in files.items()}
    record = json.loads(texts["psdesc-record.json"])
    return {
        **texts,
        "psdesc-record.json": (
            record["migration"]["plan"],
            record["migration"]["rows"],
            sorted(record["parts"]),
        ),
    }


def by_name(generated, line):
    words = iter(line.split()[1:])
    columns = generated._descriptors.tables[0].row_layout
    found = {column.name: [next(words, None) for _ in range(column.width)] for column in columns}
    assert next(words, None) is None
    return {name: values for name, values in found.items() if None not in values}


def test_each_row_goes_to_its_new_shard_as_written(folder):
    source = contents(folder / "saved")
    done = run_json(*COMMAND)
    assert (done.code, done.json["rows"]) == (0, {"emb": {"in": len(KEYS), "out": len(KEYS)}})
    assert done.findings == []
    parts = sorted((folder / "out/000").iterdir())
    assert [part.name for part in parts] == [f"part-{shard // 2:03d}-{shard:05d}.gz" for shard in range(7)]
    for shard, part in enumerate(parts):
        assert {int(line.split()[0]) % 7 for line in gzip.decompress(part.read_bytes()).splitlines()} == {
            shard
        }
    assert sorted(lines_in(folder / "out/000")) == sorted(lines_in(folder / "saved/000"))
    assert lines_in(folder / "out/001") == lines_in(folder / "saved/001")
    assert contents(folder / "saved") == source
    assert sorted(path.name for path in folder.iterdir()) == ["new", "old", "out", "saved"]
    assert psdesc.validate("new", checkpoint="out").passed


def test_state_carries_over_only_where_it_means_the_same(tmp_path):
    jobs = {rule: job(rule=rule) for rule in SPARSE_RULES["one_ps"]}
    sources = {rule: write_checkpoint(each, tmp_path / rule) for rule, each in jobs.items()}
    adagrads, adams = {ADAGRAD, "SparseAdaGradV2SGDRule"}, {ADAM, "SparseSharedAdamSGDRule"}
    # On a single weight, state for each weight and shared state are one thing.
    alike = {"embed": [adagrads | {"StdAdaGradSGDRule"}, adams], "embedx": [adagrads]}
    for was, now in product(jobs, jobs):
        psdesc.migrate(sources[was], jobs[was], jobs[now], out := tmp_path / f"{was}-{now}")
        for before, after in zip(lines_in(sources[was] / "000"), lines_in(out / "000"), strict=True):
            old, new = by_name(jobs[was], before), by_name(jobs[now], after)
            assert ("embedx_w" in old) == ("embedx_w" in new)
            for name, values in new.items():
                part, _, what = name.partition("_")
                is_state = part in alike and what != "w"
                if is_state and was != now and not any({was, now} <= group for group in alike[part]):
                    assert set(values) == {{"beta1_pow": "0.9", "beta2_pow": "0.999"}.get(what, "0")}
                else:
                    assert values == old[name]


def test_columns_are_reordered_for_the_double_accessor(tmp_path):
    names = ("CtrCommonAccessor", "CtrDoubleAccessor")
    old, new = (job(accessor_class=name, embedx_dim=5, fea_dim=8) for name in names)
    write_checkpoint(old, tmp_path / "saved", keys=[])
    lines = ["4 7 1 2 30 4 0.5 6 .1 .2 .3 .4 .5 9", "8 7 1 2 3 0 1e-05 6"]
    write_part(tmp_path / "saved/000/part-000-00000.gz", lines)
    psdesc.migrate(tmp_path / "saved", old, new, tmp_path / "out")
    assert lines_in(tmp_path / "out/000") == ["4 1 2 30 4 0.5 6 7 9 .1 .2 .3 .4 .5", "8 1 2 3 0 1e-05 6 7"]


def test_a_lone_dense_value_gets_the_columns_that_its_server_reads(tmp_path):
    """19 values on 4 servers leave none alone; on 10 the last is."""
    saved, descriptor = RECORDED / "model", RECORDED / "server.prototxt"
    psdesc.migrate(saved, descriptor, descriptor, tmp_path / "ten", servers=10, validate=False)
    assert [len(line.split()) for line in lines_in(tmp_path / "ten/001")] == [3] * 18 + [6]
    psdesc.migrate(tmp_path / "ten", descriptor, descriptor, tmp_path / "two")
    assert lines_in(tmp_path / "two/001") == lines_in(saved / "001")
    assert lines_in(tmp_path / "two/000") == lines_in(saved / "000")


def test_dense_weights_do_not_move_without_the_programs(tmp_path):
    pair = CORPUS / "checkpoint_pairs/dense_size_up"
    report = psdesc.migrate(RECORDED / "model", pair / "before", pair / "after", tmp_path / "out")
    assert [(f.rule, "--old-program" in f.fix) for f in report.findings] == [("migration-loses", True)]
    assert not list(tmp_path.iterdir())


def test_a_dry_run_prints_the_plan_and_writes_nothing(folder):
    done = run(*COMMAND, "--dry-run")
    assert done.code == 0
    assert "= kept  emb    sparse 0  shards 4 -> 7" in done.stdout
    assert sorted(path.name for path in folder.iterdir()) == ["new", "old", "saved"]


@pytest.mark.parametrize("new", ["new", "old"])
def test_ordinary_variants_give_the_same_rows_and_say_what_paddle_would_do(new, folder):
    expected = sorted(lines_in(folder / "saved/000"))
    first, second = sorted((folder / "saved/000").iterdir())[:2]
    first.write_bytes(gzip.decompress(first.read_bytes()).replace(b"\n", b" \r\n") + b"\r\n")
    second.rename(second.with_suffix(""))
    (folder / "saved/000/_SUCCESS").touch()
    done = run_json(*COMMAND, "--to", new)
    assert [finding["rule"] for finding in done.findings].count("checkpoint-stray") == 3
    assert sorted(lines_in(folder / "out/000")) == expected


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--out", "saved/next"], "never written to"),
        (["--out", "."], "never written to"),
        (["--out", "old"], "not empty"),
        (["--out", "old/manifest.json"], "is a file"),
        (["--rename", "emp=emb"], "Did you mean `emb`"),
        (["--reset", "emp"], "Did you mean `emb`"),
        (["--vectors", "emb=nowhere.txt"], "No such file"),
        (["--program", PROGRAM], "Give both"),
        (["--layout", "inference"], "Give the programs"),
        (["--to", ROOT / "baselines/downpour_use_cvm"], "not public"),
        (["--out", "nosuch://name:word@host/out?token=word"], "@host/out: fsspec"),
    ],
)
def test_a_malformed_command_cannot_run_and_changes_nothing(arguments, words, folder):
    before, done = contents(folder), run_json(*COMMAND, *arguments)
    assert done.code == 2
    assert words in str(psdesc.Finding(**done.errors[0]))
    assert "word" not in done.stdout
    assert contents(folder) == before


class Stop(Exception):
    pass


def stop_after(tasks):
    def on_progress(phase, done, total):
        if phase == "writing shards" and done == tasks:
            raise Stop

    return on_progress


def test_a_killed_run_leaves_no_output_and_the_same_command_resumes(folder):
    kill = "lambda phase, done, total: phase == 'writing shards' and os.kill(os.getpid(), 9)"
    script = f"import os, psdesc; psdesc.migrate('saved', 'old', 'new', 'out', on_progress={kill})"
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert not (folder / "out").exists()
    # The rows are not read again, so this goes unnoticed.
    expected, part = sorted(lines_in(folder / "saved/000")), folder / "saved" / SPARSE
    status = part.stat()
    part.write_bytes(bytes(status.st_size))
    os.utime(part, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert run(*COMMAND).code == 0
    assert sorted(lines_in(folder / "out/000")) == expected
    assert sorted(path.name for path in folder.iterdir()) == ["new", "old", "out", "saved"]


@pytest.mark.parametrize(
    "change", [lambda data: data[:-9], lambda data: data[:-1] + b"x"], ids=["size", "bytes"]
)
def test_a_rerun_writes_again_what_has_changed_since_its_task(change, folder):
    with pytest.raises(Stop):
        psdesc.migrate("saved", "old", "new", "out", on_progress=stop_after(7))
    (part,) = folder.glob(".out*/**/part-000-00001.gz")
    part.write_bytes(change(part.read_bytes()))
    assert run(*COMMAND).code == 0
    assert sorted(lines_in(folder / "out/000")) == sorted(lines_in(folder / "saved/000"))


def test_work_for_another_checkpoint_is_not_resumed(folder):
    with pytest.raises(Stop):
        psdesc.migrate("saved", "old", "new", "out", on_progress=stop_after(2))
    write_checkpoint(job(), folder / "saved", keys=[1, 2, 3])
    assert run(*COMMAND).code == 0
    assert len(lines_in(folder / "out/000")) == 3


def test_a_finished_run_is_recognised(folder):
    first, written = run_json(*COMMAND), contents(folder / "out")
    (folder / "out/_SUCCESS").touch()
    again = run_json(*COMMAND)
    assert (again.code, again.json["rows"], again.findings) == (0, first.json["rows"], first.findings)
    assert "An earlier run" in again.json["summary"]
    assert contents(folder / "out") == {**written, "_SUCCESS": b""}


CHANGES = {
    "is missing": lambda part: part.unlink(),
    "were written": lambda part: part.write_bytes(part.read_bytes()[:-1]),
    "other bytes": lambda part: part.write_bytes(part.read_bytes()[::-1]),
    "does not belong": lambda part: shutil.copy(part, part.with_name("part-000-00099.gz")),
}


@pytest.mark.parametrize("words", CHANGES)
def test_an_output_that_has_changed_is_not_called_finished(words, folder):
    assert run(*COMMAND).code == 0
    CHANGES[words](folder / "out" / SPARSE)
    before, done = contents(folder), run_json(*COMMAND)
    assert (done.code, words in done.errors[0]["message"], contents(folder)) == (2, True, before)


@pytest.mark.parametrize("words", list(CHANGES)[:3])
def test_work_that_changes_during_the_run_is_not_published(words, folder):
    def meddle(phase, done, total):
        if phase == "writing shards" and done == total:
            CHANGES[words](*folder.glob(f".out*/**/{SPARSE}"))

    with pytest.raises(psdesc.CannotRunError, match=words):
        psdesc.migrate("saved", "old", "new", "out", on_progress=meddle)
    assert not (folder / "out").exists()
    assert run(*COMMAND).code == 0
    assert sorted(lines_in(folder / "out/000")) == sorted(lines_in(folder / "saved/000"))


def test_a_part_is_one_gzip_member(folder):
    assert run(*COMMAND).code == 0
    for part in (folder / "out").glob("*/part-*"):
        assert zlib.decompress(part.read_bytes(), 31) == gzip.decompress(part.read_bytes())


@pytest.mark.parametrize("link", ["saved/000", "out", ".out.psdesc-migration"])
def test_no_link_leads_the_output_into_the_source(link, folder):
    out = "out"
    if link == "saved/000":
        (folder / link).symlink_to((folder / link).rename(folder / "elsewhere"))
        out = "elsewhere/out"
    else:
        (folder / link).symlink_to(folder / "saved/000")
    before = contents(folder)
    assert (run(*COMMAND[:-1], out).code, contents(folder)) == (2, before)


def test_a_table_that_the_old_job_does_not_name_must_be_given_up(folder):
    shutil.copytree(folder / "saved/000", folder / "saved/003")
    done = run_json(*COMMAND)
    assert (done.code, "--reset 003" in done.errors[0]["fix"], (folder / "out").exists()) == (1, True, False)
    assert run(*COMMAND, "--reset", "003").code == 0


def test_a_table_of_nothing_but_empty_files_is_an_error(folder):
    for part in (folder / "saved/000").iterdir():
        part.write_bytes(b"")
    assert [error["rule"] for error in run_json(*COMMAND).errors] == ["checkpoint-damaged"]


@pytest.mark.parametrize(
    ("old", "new", "rule", "unvalidated"),
    [
        ("shard_num: 7", "shard_num: 0", "shard-count", 1),
        ("shard_num: 7", "shard_num: 1000000000", "checkpoint-files", 1),
        ("embedx_threshold: 10", "embedx_threshold: 100000", "embedx-threshold", 0),
    ],
)
def test_a_new_job_that_fails_validation_is_refused(old, new, rule, unvalidated, folder):
    job("new", shards=7, embedx_threshold=10)
    for file in (folder / "new").glob("*.prototxt"):
        file.write_text(file.read_text().replace(old, new))
    done = run_json(*COMMAND)
    assert (done.code, done.errors[0]["rule"], (folder / "out").exists()) == (1, rule, False)
    assert run(*COMMAND, "--no-validate").code == unvalidated


def test_a_write_that_fails_leaves_no_output_and_resumes(folder):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600))

    command = [sys.executable, "-B", "-m", "psdesc", *COMMAND]
    done = subprocess.run(command, preexec_fn=small_files, capture_output=True, text=True)
    assert (done.returncode, done.stderr, (folder / "out").exists()) == (2, "", False)
    assert "File too large" in done.stdout
    assert run(*COMMAND).code == 0


def test_urls_and_a_run_that_stops_while_its_files_move(folder, monkeypatch):
    memory, root = fsspec.filesystem("memory"), f"memory://{folder.name}"
    for name, data in contents(folder / "saved").items():
        memory.pipe(f"{root}/saved/{name}", data)
    copy = type(memory).cp_file

    def failing(self, source, target, **options):
        if target.endswith("/out/000/part-002-00004.gz"):
            raise ConnectionResetError
        return copy(self, source, target, **options)

    with monkeypatch.context() as patch, pytest.raises(psdesc.CannotRunError, match="ConnectionReset"):
        patch.setattr(type(memory), "cp_file", failing)
        psdesc.migrate(f"{root}/saved", "old", "new", f"{root}/out")
    with pytest.raises(psdesc.CannotRunError, match="has not finished"):
        psdesc.inspect(f"{root}/out")
    psdesc.migrate(f"{root}/saved", "old", "new", f"{root}/out")
    psdesc.migrate("saved", "old", "new", "out")
    remote = {name.partition("/out/")[2]: memory.cat(name) for name in memory.find(f"{root}/out")}
    assert as_read(remote) == as_read(contents(folder / "out"))
    memory.rm(root, recursive=True)


def test_an_empty_folder_can_be_the_output(folder):
    (folder / "out").mkdir()
    assert run(*COMMAND).code == 0
    assert sorted(path.name for path in (folder / "out").iterdir()) == ["000", "001", "psdesc-record.json"]


def test_parts_of_many_blocks(folder):
    row = lines_in(folder / "saved/000")[1].partition(" ")[2]
    keys = np.random.default_rng(0).integers(0, 2**61, 60_000) * 4
    write_part(folder / "saved/000/part-000-00000.gz", (f"{key} {row}" for key in keys))
    assert run(*COMMAND).code == 0
    assert sorted(lines_in(folder / "out/000")) == sorted(lines_in(folder / "saved/000"))
    write_part(folder / "saved/000/part-000-00000.gz", (f"{key} {row}" for key in [*keys, 1]))
    assert run_json(*COMMAND[:-1], "other").errors[0]["line"] == 60_001


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_files_though_a_worker_is_killed(folder):
    shutil.rmtree(folder / "saved")
    write_checkpoint(job("old", shards=16), folder / "saved", range(8000))
    psdesc.migrate("saved", "old", "new", "local")
    done = subprocess.run(
        [sys.executable, ROOT / "tests/migrate/on_dask.py"], capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert json.loads(done.stdout.splitlines()[-1]) == {"killed": 1, "rows": 8000}
    assert as_read(contents(folder / "out")) == as_read(contents(folder / "local"))


def test_of_two_migrations_to_one_folder_the_second_is_refused(folder):
    job("other", shards=5)
    commands = [[sys.executable, "-m", "psdesc", *COMMAND[:5], new, *COMMAND[6:]] for new in ("new", "other")]
    running = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    codes = [process.wait(120) for process in running]
    assert sorted(codes) == [0, 2] and not list(folder.glob(".*"))
    assert len(list((folder / "out/000").iterdir())) == (7, 5)[codes.index(0)]
    assert sorted(lines_in(folder / "out/000")) == sorted(lines_in(folder / "saved/000"))
