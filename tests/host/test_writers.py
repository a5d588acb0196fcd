"""Each command that writes, against files that are not psdesc's, links, mounts, kills and a second writer."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

import psdesc
from tests.support import CORPUS, ROOT

CRITEO, DOWNPOUR = CORPUS / "one_ps/criteo_async", CORPUS / "pslib/ctr_use_cvm"


def generate(case):
    return psdesc.generate(case / "program", case / "strategy.yaml", out="out")


def accept(case):
    project = Path(f"{case.name}.yaml")
    job = f"{{program: {case}/program, strategy: {case}/strategy.yaml, baseline: out}}"
    if not project.exists():
        project.write_text(f"jobs: {{job: {job}}}")
    return psdesc.accept(project, break_checkpoints=True)


def export(case):
    return psdesc.export(case / "program", "out")


WRITERS = {generate: "trainer.prototxt", accept: "trainer.prototxt", export: "main.pb"}
each_writer = pytest.mark.parametrize("write", WRITERS, ids=lambda write: write.__name__)


def content():
    return {p.name: p.read_bytes() for p in Path("out").iterdir() if not p.name.startswith(".psdesc-")}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def results(write):
    """What each of the two cases leaves, alone. The first is in place afterwards."""
    second = write(DOWNPOUR) and content()
    assert write(CRITEO).passed
    return content(), second


@each_writer
def test_a_file_that_psdesc_did_not_write_is_refused_by_name(write):
    source = DOWNPOUR / ("program" if write is export else "expected") / WRITERS[write]
    Path("out").mkdir()
    shutil.copy(source, "out")
    with pytest.raises(psdesc.CannotRunError) as raised:
        write(CRITEO)
    assert raised.value.findings[0].file == f"out/{source.name}"
    assert content() == {source.name: source.read_bytes()}


def test_accept_leaves_a_descriptor_that_is_not_in_its_way():
    Path("out").mkdir()
    Path("out/server.pb").write_bytes(
        psdesc.generate(CRITEO / "program", CRITEO / "strategy.yaml", binary=True).files["server.pb"]
    )
    assert accept(CRITEO).passed and accept(CRITEO).passed and "server.pb" in content()


@each_writer
def test_a_link_to_the_folder_is_followed_and_one_in_it_is_refused(write):
    Path("real").mkdir()
    Path("out").symlink_to("real")
    assert write(CRITEO).passed and Path("out").is_symlink()
    Path("out", WRITERS[write]).rename("deployed")
    Path("out", WRITERS[write]).symlink_to("../deployed")
    before = content()
    with pytest.raises(psdesc.CannotRunError, match=WRITERS[write]):
        write(DOWNPOUR)
    assert content() == before


@each_writer
def test_permissions_are_kept(write):
    write(CRITEO)
    paths = {Path("out"): 0o2750, Path("out", WRITERS[write]): 0o600}
    for path, mode in paths.items():
        path.chmod(mode)
    assert write(DOWNPOUR).passed
    assert {path: path.stat().st_mode & 0o7777 for path in paths} == paths


@each_writer
def test_two_writers_leave_the_whole_result_of_one(write):
    whole = results(write)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(6):
            for report in pool.map(write, [CRITEO, DOWNPOUR] * 2):
                assert report.passed, report.findings
            assert content() in whole and not list(Path().rglob(".psdesc-*"))


def test_a_second_accept_waits_while_the_first_reads_the_baseline(monkeypatch):
    first, second = results(accept)
    assert accept(DOWNPOUR).passed
    opened, rivals = Path.open, []

    def open_beside_a_rival(path, *arguments, **options):
        if path.parent.name == "out" and path.suffix == ".prototxt" and not rivals:
            rivals.append(None)
            rivals[0] = pool.submit(accept, CRITEO)
            wait(rivals, timeout=1)
            assert content() == second
        return opened(path, *arguments, **options)

    with ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(Path, "open", open_beside_a_rival)
        assert accept(DOWNPOUR).passed and rivals[0].result().passed
    assert content() == first


def in_a_process(write, before="", shell='exec "$@"'):
    code = f"from tests.host.test_writers import *\n{before}\nassert {write.__name__}(DOWNPOUR).passed"
    command = ["unshare", "-rm", "sh", "-c", shell, "sh", sys.executable, "-c", code]
    if not shutil.which("unshare") or subprocess.run([*command[:2], "true"]).returncode:
        pytest.skip("This user cannot mount")
    return subprocess.run(
        command, env={**os.environ, "PYTHONPATH": str(ROOT)}, capture_output=True, text=True
    )


@each_writer
def test_a_mount_point_in_a_read_only_folder_is_written(write):
    _, second = results(write)
    mounts = (
        'mount --bind out out && mount --rbind . . && cd "$PWD" && mount -o remount,bind,ro . && exec "$@"'
    )
    done = in_a_process(write, shell=mounts)
    assert (done.returncode, content()) == (0, second), done.stderr


@each_writer
@pytest.mark.parametrize(("mount", "cause"), [("-o remount,ro", "Read-only"), ("", "No space")])
def test_a_volume_that_takes_nothing_stays_as_it_was(write, mount, cause):
    results(write)
    volume = "cp -r out kept && mount -t tmpfs -o size=1m none out && cp kept/* out"
    block = f"mount {mount} out" if mount else "cat /dev/zero > out/filler"
    done = in_a_process(write, shell=f'{volume}; {block}; "$@"; diff -r -x filler kept out')
    assert done.returncode == 0 and cause in done.stderr, done.stdout + done.stderr


KILLS = """
import itertools, signal
old = content()
for last in itertools.count(1):
    if not (child := os.fork()):
        steps = itertools.count(1)
        changes = ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.chmod", "os.link", "ctypes.dlsym")
        sys.addaudithook(
            lambda event, given: (event in changes or (event == "open" and given[2] & os.O_WRONLY))
            and next(steps) == last and os.kill(os.getpid(), signal.SIGKILL)
        )
        write(DOWNPOUR)
        os._exit(0)
    if not os.waitpid(child, 0)[1]:
        break
    assert content() in whole, last
    assert write(CRITEO).passed and content() == old
assert last > 5
"""


@pytest.mark.parametrize("write", [generate, export], ids=lambda write: write.__name__)
def test_a_kill_at_any_step_leaves_the_old_or_the_new(write):
    done = in_a_process(write, f"write = {write.__name__}; whole = results(write)\n{KILLS}")
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_smoke_saves_only_over_a_checkpoint_of_its_own(launcher):
    job = CORPUS / "faults/_bases/async"
    for seed in (0, 1):
        assert psdesc.smoke(job, save="out", seed=seed).passed
    for own in Path("out").glob("psdesc.*"):
        own.unlink()
    before = {path: path.read_bytes() for path in Path("out").glob("*/*")}
    with pytest.raises(psdesc.CannotRunError, match="did not save"):
        psdesc.smoke(job, save="out")
    assert {path: path.read_bytes() for path in Path("out").glob("*/*")} == before
