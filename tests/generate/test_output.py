"""What `generate` leaves on disk."""

import errno
import os
import shutil
import signal
import subprocess
import sys

import pytest

import psdesc
from psdesc._core.schema.messages import message_class
from tests.generate.helpers import SCHEMAS, generate_case, message
from tests.support import CORPUS, ROOT, run, run_json, run_process

CRITEO = CORPUS / "one_ps/criteo_async"
DOWNPOUR = CORPUS / "pslib/ctr_use_cvm"


def flags(case, out):
    return ["generate", "--program", case / "program", "--strategy", case / "strategy.yaml", "--out", out]


def content(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(params=["files only", "with a folder"])
def out(request, tmp_path):
    """An earlier result with a file of the user's. A folder inside it rules out the one-step swap."""
    folder = tmp_path / "out"
    assert run(*flags(CRITEO, folder)).code == 0
    note = folder / ("notes.txt" if request.param == "files only" else "old/notes.txt")
    note.parent.mkdir(exist_ok=True)
    note.write_text("mine")
    return folder


def test_the_bytes_depend_on_neither_the_run_nor_the_place(tmp_path):
    elsewhere = shutil.copytree(CRITEO, tmp_path / "données de test")
    assert run_process(*flags(CRITEO, tmp_path / "a"), env={"PYTHONHASHSEED": "1"}).code == 0
    assert run_process(*flags(elsewhere, tmp_path / "b"), env={"PYTHONHASHSEED": "2"}).code == 0
    assert content(tmp_path / "a") == content(tmp_path / "b")


def test_only_our_own_stale_files_are_removed(out):
    (out / "mine.prototxt").write_text("mine")
    assert run(*flags(DOWNPOUR, out)).code == 0
    after = content(out)
    assert {name for name, data in after.items() if data != b"mine"} == {
        "fleet.prototxt",
        "trainer.prototxt",
        "manifest.json",
        "model.jsonl",
    }
    assert list(after.values()).count(b"mine") == 2
    assert [path.name for path in out.parent.iterdir()] == ["out"]


def test_someone_elses_manifest_is_left_alone(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "my app"}')
    assert run_json(*flags(CRITEO, tmp_path)).errors[0]["file"].endswith("manifest.json")
    assert content(tmp_path) == {"manifest.json": b'{"name": "my app"}'}


def test_an_error_writes_nothing_unless_forced(out):
    before, broken = content(out), CORPUS / "one_ps/lr_noam_decay"
    assert run(*flags(broken, out)).code == 1
    assert content(out) == before
    run(*flags(broken, out), "--force")
    assert content(out) != before


@pytest.mark.parametrize("written", [0, 2])
def test_a_full_disk_leaves_the_old_files(out, monkeypatch, written):
    before, room = content(out.parent), iter(range(written))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    done = run(*flags(DOWNPOUR, out))
    assert (done.code, content(out.parent)) == (2, before)
    assert "No space left" in done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's mount namespaces")
def test_a_read_only_folder_is_named(out):
    before = content(out.parent)
    script = 'mount --bind -o ro "$0" "$0" || exit 77; exec "$@"'
    command = ["unshare", "-rm", "sh", "-c", script, out.parent, sys.executable, "-m", "psdesc"]
    done = subprocess.run([*command, *flags(DOWNPOUR, out)], capture_output=True, text=True)
    if done.returncode == 77 or done.stderr.startswith("unshare"):
        pytest.skip("this user cannot mount")
    assert (done.returncode, content(out.parent)) == (2, before)
    assert "Read-only file system" in done.stdout


@pytest.mark.parametrize("written", [0, 2])
def test_a_kill_leaves_the_old_files(out, written):
    before = content(out)
    script = (
        f"import os; room = iter(range({written}))\n"
        "os.fsync = lambda _: next(room, None) is None and os.kill(os.getpid(), 9)\n"
        "from psdesc.__main__ import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", script, *flags(DOWNPOUR, out)], cwd=ROOT)
    assert done.returncode == -signal.SIGKILL
    assert {name: data for name, data in content(out).items() if not name.startswith(".")} == before
    assert run(*flags(DOWNPOUR, out)).code == 0


def test_out_may_not_be_a_file(tmp_path):
    (tmp_path / "out").write_text("mine")
    assert run(*flags(CRITEO, tmp_path / "out")).code == 2
    assert content(tmp_path) == {"out": b"mine"}


@pytest.mark.parametrize(
    ("case", "role"), [("one_ps/criteo_async", "worker"), ("pslib/ctr_use_cvm", "trainer")]
)
def test_the_binary_form_is_the_same_message(case, role):
    generated = generate_case(case, binary=True)
    assert message_class(SCHEMAS[role]).FromString(generated.files[f"{role}.pb"]) == message(generated, role)


def test_the_data_feed_follows_the_slots_and_never_guesses_them(tmp_path):
    done = run_json(*flags(DOWNPOUR, tmp_path / "out"), "--data-feed")
    assert (done.code, "--slots" in done.errors[0]["fix"], content(tmp_path)) == (2, True, {})
    slots = ["show", "click", "103", "101", "102"]
    generated = generate_case("pslib/ctr_use_cvm", slots=slots, data_feed=True, binary=True)
    feed = message_class("data_feed").FromString(generated.files["data_feed.pb"])
    assert [slot.name for slot in feed.multi_slot_desc.slots] == slots


def test_the_manifest_has_the_same_optimizer_before_and_after_minimize():
    case = CORPUS / "one_ps/geo_adagrad"
    before, after = (
        psdesc.generate(case / stage, case / "strategy.yaml") for stage in ("forward", "program")
    )
    assert {**before.files, "model.jsonl": b""} == {**after.files, "model.jsonl": b""}
    assert psdesc.diff(before, after).findings == ()
    assert b'"epsilon": 1e-06' in before.files["manifest.json"]
