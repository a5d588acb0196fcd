import shutil

import pytest

from tests.support import ROOT, run

PROJECT = """\
defaults:
  program: criteo
  servers: 2
  trainers: 2
jobs:
  fast:
    strategy: criteo/async.yaml
  far:
    strategy: criteo/geo.yaml
    program: criteo/geo
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder: a project with two accepted jobs."""
    folder = tmp_path / "mon projet é"
    shutil.copytree(ROOT / "examples/criteo_dnn", folder / "criteo")
    (folder / "psdesc.yaml").write_text(PROJECT)
    monkeypatch.chdir(folder)
    assert run("accept").code == 0
    return folder
