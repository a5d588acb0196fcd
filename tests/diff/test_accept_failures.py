"""`accept` on a disk that fails, and in a process that is killed."""

import errno
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import run, run_json

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="folders are swapped whole on Linux alone")


@pytest.fixture
def changed(project):
    """Both jobs differ from their baselines."""
    for name in ("ads.yaml", "news.yaml"):
        project.edit(name, "0.001", "0.01")
    return project


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("files_that_fit", range(7))
def test_a_full_disk_leaves_every_baseline_as_it_was(changed, monkeypatch, files_that_fit):
    before, written = changed.baselines(), itertools.count()

    def flush(descriptor):
        if next(written) >= files_that_fit:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", flush)
    done = run_json("accept")
    assert (done.code, "No space left" in done.errors[0]["message"]) == (2, True)
    assert changed.baselines() == before


def test_ctrl_c_between_two_jobs_leaves_every_baseline_as_it_was(changed, monkeypatch):
    before, written = changed.baselines(), itertools.count()

    def flush(descriptor):
        if next(written) == len(contents(changed.path / "baselines/ads")):
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", flush)
    assert run("accept").code != 0
    assert changed.baselines() == before


def failing_rename(monkeypatch, *failing):
    """As on a system that cannot exchange two paths. The renames with these numbers fail."""
    rename, renames = Path.rename, itertools.count()

    def attempt(source, target):
        if next(renames) in failing:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return rename(source, target)

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(Path, "rename", attempt)


@pytest.mark.parametrize("number", range(14))
def test_a_failed_rename_is_undone_in_every_baseline(changed, monkeypatch, number):
    """Each of the 7 files takes two renames."""
    before = changed.baselines()
    failing_rename(monkeypatch, number)
    done = run_json("accept")
    assert (done.code, "Nothing was changed" in done.errors[0]["message"]) == (2, True)
    assert changed.baselines() == before


def test_what_cannot_be_put_back_is_kept_and_named(changed, monkeypatch):
    before = contents(changed.path / "baselines/ads")
    failing_rename(monkeypatch, *range(3, 99))
    (error,) = run_json("accept").errors
    kept = Path(error["fix"].partition("lies in ")[2].rstrip("."))
    assert kept.is_dir()
    left = {file.read_bytes() for file in (changed.path / "baselines/ads").rglob("*") if file.is_file()}
    assert left >= set(before.values())


def test_a_read_only_folder_leaves_every_baseline_as_it_was(changed):
    command = [sys.executable, "-m", "psdesc", "accept"]
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("root writes anywhere, unless setpriv takes that from it")
        command = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override", *command]
    before = changed.baselines()
    (changed.path / "baselines/news").chmod(0o555)
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    finally:
        (changed.path / "baselines/news").chmod(0o755)
    assert (done.returncode, "Permission denied" in done.stdout) == (2, True), done.stderr
    assert changed.baselines() == before


def test_a_kill_at_any_step_leaves_each_baseline_old_or_new(changed, tmp_path):
    copies = tmp_path / "copies"
    copies.mkdir()
    script = Path(__file__).with_name("kill_accept.py")
    subprocess.run(
        [sys.executable, script, changed.path], cwd=copies, check=True, capture_output=True, timeout=300
    )
    *killed, finished = sorted(copies.iterdir(), key=lambda folder: int(folder.name))
    assert len(killed) > 10
    for job in ("ads", "news"):
        old, new = (contents(folder / "baselines" / job) for folder in (changed.path, finished))
        assert old != new
        assert all(contents(folder / "baselines" / job) in (old, new) for folder in killed)
    littered = next(folder for folder in killed if list(folder.glob("baselines/.*/*.prototxt")))
    assert run("accept", "--project", littered).code == run("diff", "--project", littered).code == 0
