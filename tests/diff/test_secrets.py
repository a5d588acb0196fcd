"""The file system's password is in no baseline and in no report."""

import shutil

import pytest

import psdesc
from psdesc._core.schema.printer import to_text
from tests.diff.helpers import read
from tests.support import CORPUS, run

WITH_A_PASSWORD = CORPUS / "one_ps/fs_client/expected/server.prototxt"
SECRET = 'hun"ter\\2\nmore'
FORMATS = ("text", "json", "github", "sarif", "junit", "markdown", "html")


def test_baselines_are_the_same_with_and_without_the_password(project):
    before = project.baselines()
    shutil.rmtree(project.path / "baselines")
    assert run("accept", env={"FS_WORD": SECRET}).code == 0
    assert project.baselines() == before
    assert run("diff").code == run("diff", env={"FS_WORD": "another"}).code == 0


@pytest.mark.parametrize("job", ["ads", "news"])
def test_a_deployed_folder_equals_its_baseline(project, monkeypatch, job):
    monkeypatch.setenv("FS_WORD", SECRET)
    assert psdesc.generate(job, f"{job}.yaml", out="deployed").passed
    assert psdesc.diff(f"baselines/{job}", "deployed").findings == ()


@pytest.mark.parametrize("job", ["ads", "news"])
def test_a_changed_password_is_reported_between_folders_but_never_shown(project, monkeypatch, job):
    for folder in ("old", "new"):
        monkeypatch.setenv("FS_WORD", f"hunter-{folder}")
        psdesc.generate(job, f"{job}.yaml", out=folder)
    for output_format in FORMATS:
        for name in ("", "trainer.prototxt" if job == "news" else "worker.prototxt"):
            done = run("diff", f"old/{name}", f"new/{name}", "--format", output_format)
            assert done.code == 1
            assert "passwd" in done.stdout
            assert "hunter" not in done.stdout + done.stderr


def shown(*arguments, code):
    """All that a command prints. The other formats show nothing that these two do not."""
    runs = [run(*arguments, "--format", output_format) for output_format in ("text", "json")]
    assert {done.code for done in runs} <= code, runs[0].stdout
    return "".join(done.stdout + done.stderr for done in runs)


def test_a_password_written_into_the_strategy_stays_out_of_the_baselines(fresh):
    for name in ("ads.yaml", "news.yaml"):
        fresh.edit(name, "${FS_WORD}", "hunter2")
    assert "hunter2" not in shown("accept", code={0})
    stored = b"".join(filter(None, fresh.baselines().values()))
    assert (b"hunter2" in stored, stored.count(b"<redacted>")) == (False, 4)
    fresh.edit("ads.yaml", "user: ci", "user: me")
    report = shown("diff", code={1})
    assert "`ci` -> `me`" in report
    assert "hunter2" not in report


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("ads.yaml", "hdfs://", "hdfs://ci:hunter2@"),
        ("news.yaml", "  use_cvm", "  fs_hadoop_bin: hadoop -D hadoop.job.ugi=ci,hunter2\n  use_cvm"),
    ],
)
def test_a_login_in_another_field_reaches_no_baseline(fresh, name, old, new):
    fresh.edit(name, old, new)
    assert "hunter2" not in shown("accept", "--strict", code={0})
    assert not any(b"hunter2" in data for data in fresh.baselines().values() if data)
    assert "hunter2" not in shown("diff", code={0})


def test_accept_warns_of_a_password_that_it_cannot_mask(fresh):
    fresh.edit("news.yaml", "  use_cvm", "  fs_hadoop_bin: hadoop pw=hunter2\n  use_cvm")
    report = shown("accept", "--strict", code={1})
    assert "warning[password-in-baseline]" in report
    assert "news.yaml:5" in report
    assert "hunter2" not in report
    assert fresh.baselines() == {}


@pytest.mark.parametrize(
    "value",
    [
        *(
            "*hunter2",
            "!hunter2 x",
            "!!hunter2 x",
            "&hunter2",
            "@hunter2",
            "%hunter2",
            "`hunter2",
            "|hunter2",
        ),
        *("[hunter2]", "{hunter2}", "{hunter2: 1, hunter2: 2}", "- hunter2", "hunter2: x", "!!int hunter2"),
        *('"hunter2', "'a'hunter2", '"\\hunter2"', "a\thunter2", "a\n\thunter2", "${hunter2 x}"),
        "hunter2\n  fs_passwd: hunter3",
    ],
)
def test_a_mistake_in_the_strategys_password_does_not_show_it(project, value):
    project.edit("news.yaml", "${FS_WORD}", value)
    assert "unter" not in shown("diff", "--job", "news", code={0, 1})


@pytest.mark.parametrize(
    "entry", ["passwd: a,hunter2", "passwd:hunter2", "passwd hunter2", "pasword: hunter2"]
)
def test_a_password_that_yaml_takes_for_a_key_is_not_shown(project, entry):
    project.edit("ads.yaml", 'passwd: "${FS_WORD}"', entry)
    assert "unter" not in shown("accept", "ads", code={0, 1})


MISTAKES = [
    *('passwd: "hunter2', "passwd: hunter2", 'passwd "hunter2"', 'passwd: "hun"hunter2"', "passwd: 2hunter2"),
    *('passwd: "a" hunter2', 'passwd: "a"hunter2: 1', 'passwd: "\\hunter2"', 'passwd { hunter2: "hunter2" }'),
    *('passwd: "a"\n passwd: "hunter2"', 'passwd: ["hunter2"]', 'paswd: "hunter2"', 'word: "hunter2"'),
    *('passwd: "a\nhunter2"', 'passwd: "hunter2" }', '} passwd: "hunter2"', "passwd: “hunter2”"),
]


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_at_a_descriptors_password_does_not_show_it(tmp_path, mistake):
    new = tmp_path / "server.prototxt"
    new.write_bytes(WITH_A_PASSWORD.read_text().replace('passwd: "not-a-secret"', mistake).encode())
    assert "unter2" not in shown("diff", WITH_A_PASSWORD, new, code={1})


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_at_the_password_inside_fleet_desc_does_not_show_it(tmp_path, mistake):
    old, new = CORPUS / "pslib/minimal/expected/trainer.prototxt", tmp_path / "trainer.prototxt"
    trainer = read(old)
    trainer.fleet_desc = trainer.fleet_desc.replace('passwd: "your_hdfs_passwd"', mistake)
    new.write_bytes(to_text(trainer).encode())
    assert "unter2" not in shown("diff", old, new, code={1})


@pytest.mark.parametrize("cut", [0, 1, 12])
def test_a_binary_files_password_is_not_shown(tmp_path, cut):
    message = read(WITH_A_PASSWORD)
    message.fs_client_param.passwd = "hunter2" * 3
    data = message.SerializeToString()
    (tmp_path / "dump").write_bytes(data[: len(data) - cut])
    assert "unter2" not in shown("diff", WITH_A_PASSWORD, tmp_path / "dump", code={1})


def test_the_library_does_not_show_it_either(fresh, monkeypatch):
    monkeypatch.setenv("FS_WORD", "hunter2")
    generated = psdesc.generate("news", "news.yaml")
    assert b"hunter2" in generated.files["trainer.prototxt"]
    assert "hunter2" not in repr((generated, psdesc.diff(CORPUS / "pslib/minimal/expected", generated)))
