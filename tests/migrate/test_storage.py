"""Checkpoints on Hadoop, through a stand-in for its client, and on an S3 server on loopback."""

import json
import os
import shutil
import time
from collections import Counter

import fsspec
import pytest

import psdesc
from tests.migrate.jobs import lines_in, write_checkpoint
from tests.migrate.test_layouts import save_for_inference
from tests.migrate.test_rows import KEYS, Stop, contents, job, stop_after
from tests.support import ROOT, run_json


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    write_checkpoint(job("old"), tmp_path / "saved", KEYS)
    job("new", shards=7)
    return tmp_path


@pytest.fixture
def store(folder, monkeypatch):
    """What `afs:/` holds."""
    shutil.copytree(folder / "saved", folder / "store/saved")
    monkeypatch.setenv("STORE", str(folder / "store"))
    monkeypatch.setenv("PSDESC_HADOOP", f"sh {ROOT}/tests/migrate/hadoop.sh fs")
    return folder / "store"


def assert_whole(out, folder):
    assert sorted(path.name for path in out.iterdir()) == ["000", "001", "psdesc-record.json"]
    assert len(list((out / "000").iterdir())) == 7
    assert sorted(lines_in(out / "000")) == sorted(lines_in(folder / "saved/000"))
    assert list((folder / "tmp").iterdir()) == []


def test_a_migration_on_hadoop_resumes_and_leaves_no_stray(store, folder, monkeypatch):
    command = ("migrate", "afs:/saved", "--from", "old", "--to", "new", "--out", "hdfs:/day/2/")
    done = run_json(*command, env={"DIE_AT": "part-000-00002.gz"})
    assert (done.code, "Connection reset" in done.errors[0]["message"]) == (2, True)
    assert run_json(*command).code == 0
    assert_whole(store / "day/2", folder)
    assert "An earlier run" in run_json(*command).json["summary"]
    assert_whole(store / "day/2", folder)


def test_hadoop_is_inspected_and_takes_exports_and_vectors(store, folder):
    assert psdesc.inspect("afs:/saved").details["tables"] == psdesc.inspect("saved").details["tables"]
    assert psdesc.validate("old", checkpoint="afs:/saved").passed
    psdesc.inspect("afs:/saved", "old", export="afs:/v.parquet")
    assert sorted(path.name for path in store.iterdir()) == ["saved", "v.parquet"]
    report = psdesc.migrate(None, None, "new", "out", vectors={"emb": "afs:/v.parquet"})
    assert report.details["rows"]["emb"]["out"] == len(KEYS)


def test_a_remote_inference_layout_says_what_to_download(store, folder):
    save_for_inference(job(), folder / "inference")
    report = psdesc.migrate("inference", "old", "old", "afs:/out", same_order=True)
    assert any("Download `dnn_plugin/`" in (finding.fix or "") for finding in report.findings)


@pytest.mark.parametrize(
    ("out", "env", "words"),
    [
        ("afs:/out", {"PSDESC_HADOOP": "", "HADOOP_HOME": "", "PATH": ""}, "takes this for a Hadoop path"),
        ("afs:/out", {"PSDESC_HADOOP": "/nowhere/hadoop"}, "does not start"),
        ("afs:/out", {"DOWN": "1"}, "failed on connection exception"),
        ("afs:/out*", {}, "for a pattern"),
        ("afs://host/out/../saved/next", {}, "never written to"),
    ],
)
def test_what_hadoop_cannot_do_is_exit_2_with_its_cause(out, env, words, store, folder):
    before = contents(folder)
    done = run_json("migrate", "afs:/saved", "--from", "old", "--to", "new", "--out", out, env=env)
    assert (done.code, words in done.errors[0]["message"], contents(folder)) == (2, True, before)


def test_a_smoke_run_makes_no_local_folder_of_a_hadoop_path(folder):
    assert run_json("smoke", "old", "--save", "afs:/out").code == 2


@pytest.fixture(scope="module")
def s3_server():
    """Its settings, and the bytes that it has sent by path."""
    pytest.importorskip("s3fs")
    server, sent = (
        pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False),
        Counter(),
    )
    server.start()
    application = server._server.app

    def counting(request, respond):
        body = list(application(request, respond))
        sent[request["PATH_INFO"]] += sum(map(len, body)) if request["REQUEST_METHOD"] == "GET" else 0
        return body

    server._server.app = counting
    yield (
        {"endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}", "key": "a", "secret": "b"},
        sent,
    )
    server.stop()


@pytest.fixture
def s3(s3_server, folder, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", s3_server[0])
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    system = fsspec.filesystem("s3")
    system.mkdir("models")
    yield system
    system.invalidate_cache()
    system.rm("models", recursive=True)


def downloaded(s3, path, folder):
    s3.invalidate_cache()
    s3.get(path, str(folder / "downloaded"), recursive=True)
    return folder / "downloaded"


def test_resharding_on_s3_downloads_the_table_once(s3, s3_server, folder):
    shutil.rmtree(folder / "saved")
    write_checkpoint(job(), folder / "saved", range(4000))
    s3.put("saved", "models/saved", recursive=True)
    sent = s3_server[1]
    sent.clear()
    assert psdesc.migrate("s3://models/saved", "old", "new", "s3://models/out").passed
    size = sum(map(len, contents(folder / "saved").values()))
    assert size <= sum(count for path, count in sent.items() if path.count("/") > 1) < 1.1 * size
    assert_whole(downloaded(s3, "models/out", folder), folder)


def test_without_local_room_rows_change_shards_on_the_store(s3, folder, monkeypatch):
    usage = shutil.disk_usage(folder)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(Stop):
        psdesc.migrate("saved", "old", "new", "s3://models/out", on_progress=stop_after(2))
    assert any(name.endswith(".rows") for name in s3.find("models/out"))
    assert psdesc.migrate("saved", "old", "new", "s3://models/out").passed
    assert_whole(downloaded(s3, "models/out", folder), folder)


def test_of_two_runs_on_one_remote_folder_the_second_is_refused(s3, folder, monkeypatch):
    monkeypatch.setattr("psdesc._checkpoint.claims._ATTEMPTS", 1)
    refused = []

    def second_run(phase, done, total):
        for new in ("old", "new") if phase == "writing shards" and done == total else ():
            with pytest.raises(
                psdesc.CannotRunError, match=f"Another run .* process {os.getpid()} "
            ) as error:
                psdesc.migrate("saved", "old", new, "s3://models/out")
            refused.append(error)

    assert psdesc.migrate("saved", "old", "new", "s3://models/out", on_progress=second_run).passed
    assert len(refused) == 2
    assert_whole(downloaded(s3, "models/out", folder), folder)


@pytest.mark.parametrize(("age_s", "code"), [(10, 2), (1000, 0)])
def test_the_claim_of_another_machine_holds_until_it_expires(age_s, code, s3, monkeypatch):
    monkeypatch.setattr("psdesc._checkpoint.claims._ATTEMPTS", 1)
    claim = {"host": "elsewhere", "pid": 1, "started": 0, "renewed": time.time() - age_s}
    s3.pipe("models/.v.txt.psdesc-claim-0", json.dumps(claim).encode())
    assert run_json("inspect", "saved", "--descriptors", "old", "--export", "s3://models/v.txt").code == code
    assert s3.find("models") == ["models/.v.txt.psdesc-claim-0" if code else "models/v.txt"]


def test_a_missing_bucket_is_an_error_and_is_not_made(s3):
    done = run_json("migrate", "saved", "--from", "old", "--to", "new", "--out", "s3://modles/out")
    assert (done.code, "bucket does not exist" in done.errors[0]["message"]) == (2, True)
    assert s3.ls("", refresh=True) == ["models"]


def test_a_drivers_error_is_exit_2_with_its_cause_and_no_login(folder, monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("No entry to https://me:hunter2@store/x?sig=hunter2")

    monkeypatch.setattr(type(fsspec.filesystem("memory")), "info", refuse)
    done = run_json("inspect", "memory://saved")
    assert (done.code, "No entry to" in done.stdout, "hunter2" in done.stdout) == (2, True, False)
