"""A project with one job of each dialect."""

import shutil
import subprocess

import pytest

from tests.support import CORPUS, run

PROJECT = """\
jobs:
  ads:
    program: ads
    strategy: ads.yaml
    servers: 1
  news:
    program: news
    strategy: news.yaml
"""
ADS = """\
runner:
  sync_mode: async
  fs_client: {uri: "hdfs://namenode.example", user: ci, passwd: "${FS_WORD}"}
hyper_parameters:
  optimizer:
    class: Adam
    learning_rate: 0.001
table_parameters:
  emb:
    shard_num: 10
"""
NEWS = """\
runner:
  dialect: pslib
  device_worker: DownpourSGD
pslib:
  use_cvm: true
  fs_passwd: ${FS_WORD}
  dense_table:
    dense_learning_rate: 0.001
"""


class Folder:
    def __init__(self, path):
        self.path = path

    def edit(self, name, old, new):
        text = (self.path / name).read_text()
        assert old in text
        (self.path / name).write_text(text.replace(old, new))

    def baselines(self):
        files = (self.path / "baselines").rglob("*")
        return {f.relative_to(self.path).as_posix(): f.is_file() and f.read_bytes() for f in files}

    def git(self, *arguments):
        identity = (
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
            "-c",
            "commit.gpgsign=false",
        )
        subprocess.run(["git", *identity, *arguments], cwd=self.path.parent, check=True, capture_output=True)


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    path = tmp_path / "my project"
    shutil.copytree(CORPUS / "one_ps/one_slot_async_adam/forward", path / "ads")
    shutil.copytree(CORPUS / "pslib/accessor_ctr_double/forward", path / "news")
    for name, text in (("psdesc.yaml", PROJECT), ("ads.yaml", ADS), ("news.yaml", NEWS)):
        (path / name).write_text(text)
    monkeypatch.chdir(path)
    monkeypatch.delenv("FS_WORD", raising=False)
    return Folder(path)


@pytest.fixture
def project(fresh):
    done = run("accept")
    assert done.code == 0, done.stdout
    return fresh


@pytest.fixture
def committed(project):
    for command in (("init",), ("add", "."), ("commit", "-m", "Start"), ("tag", "start")):
        project.git(*command)
    return project
