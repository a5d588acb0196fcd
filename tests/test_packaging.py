"""psdesc as users install it: outside the checkout, from a wheel, an sdist or a git URL."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, paddle_python

pytestmark = pytest.mark.slow
SOURCES = ("pyproject.toml", "README.md", "psdesc", "templates", "proto", "docs")
PROJECT = ("psdesc.yaml", "examples", "baselines")
SAVED_JOBS = ("criteo_async", "criteo_geo", "downpour_use_cvm", "downpour_without_cvm", "downpour_opt")


def call(*command, cwd=None, code=0):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=env, timeout=600)
    assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stdout + done.stderr
    return done.stdout


def copy(names, folder):
    folder.mkdir()
    for name in names:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, folder)
    return folder


def interpreter(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for python in (*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")):
        if python and subprocess.run([python, "-V"], capture_output=True).returncode == 0:
            return python
    pytest.skip(f"Python {version} is not installed")


def distribution(kind, folder):
    source = copy(SOURCES, folder)
    if kind == "git":
        git = ("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
        for arguments in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
            call(*git, *arguments, cwd=source)
        return f"git+{source.as_uri()}"
    call(sys.executable, "-m", "build", "--no-isolation", f"--{kind}", cwd=source)
    return next((source / "dist").iterdir())


@pytest.mark.parametrize(
    ("kind", "python", "protobuf"), [("wheel", "3.10", 5), ("sdist", "3.13", 7), ("git", None, 6)]
)
def test_the_base_install_does_the_static_work(tmp_path, kind, python, protobuf):
    environment, project = tmp_path / "environment", copy(PROJECT, tmp_path / "project")
    call(interpreter(python) if python else sys.executable, "-m", "venv", "--without-pip", environment)
    pip = (sys.executable, "-m", "pip", "--python", environment / "bin/python")
    call(*pip, "install", "--no-compile", distribution(kind, tmp_path / "source"), f"protobuf=={protobuf}.*")
    psdesc = environment / "bin/psdesc"
    (package,) = environment.glob("lib/*/site-packages/psdesc")
    assert (package / "py.typed").exists()
    assert not (package.parent / "torch").exists()

    # The baselines were written under another Python and protobuf.
    for job in SAVED_JOBS:
        call(psdesc, "generate", "--job", job, cwd=project)
        for file in (project / "generated" / job).iterdir():
            if b"passwd" not in file.read_bytes():
                assert file.read_bytes() == (project / "baselines" / job / file.name).read_bytes()
    assert "<html" in call(psdesc, "check", *SAVED_JOBS, "--no-smoke", "--format", "html", cwd=project)
    assert '"rules"' in call(psdesc, "validate", "baselines/criteo_geo", "--format", "sarif", cwd=project)
    assert "emb" in call(
        psdesc, "diff", *(f"baselines/{job}" for job in SAVED_JOBS[2:4]), cwd=project, code=1
    )
    assert "Memory per server" in call(psdesc, "explain", "criteo_async", cwd=project)

    saved = ROOT / "tests/second_release"
    given = (saved / "checkpoints/paddle", saved / "baselines/main")
    call(psdesc, "validate", given[1], "--checkpoint", given[0])
    assert "40 sparse rows" in call(psdesc, "inspect", given[0], "--descriptors", given[1])

    call(psdesc, "init", "new", "--github-workflow", cwd=tmp_path)
    for needs_torch in (["smoke", "baselines/criteo_async"], ["accept", "--project", "../new"], ["doctor"]):
        assert "[smoke]" in call(psdesc, *needs_torch, cwd=project, code=2)

    if python is None:
        # This environment's torch stands in for the extra, which is a large download.
        import torch

        (package.parent / "extra.pth").write_text(str(Path(torch.__file__).parent.parent))
        assert "loss-falls" in call(psdesc, "check", "criteo_async", "--format", "json", cwd=project)


@pytest.mark.paddle
def test_what_pip_resolves_beside_paddle_reads_checkpoints(tmp_path):
    """Paddle's own environment stands in for its wheel, which is a large download."""
    beside, environment = paddle_python(), tmp_path / "environment"
    call(beside, "-m", "venv", "--without-pip", environment)
    (site,), (paddles,) = (folder.glob("lib/*/site-packages") for folder in (environment, beside.parents[1]))
    for entry in paddles.glob("paddle*"):
        (site / entry.name).symlink_to(entry)
    python, wheel = environment / "bin/python", distribution("wheel", tmp_path / "source")
    call(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", f"{wheel}[paddle,cluster]"
    )
    script = """if True:
        import sys, paddle, psdesc
        saved, old, new = sys.argv[1:]
        psdesc.inspect(saved, old, table="emb_item", export="item.parquet")
        vectors = {"emb_item": "item.parquet"}
        assert psdesc.migrate(saved, old, new, "out", vectors=vectors, same_order=True).passed
        assert psdesc.validate(new, checkpoint="out").passed
    """
    names = ("checkpoints/paddle", "baselines/main", "baselines/resharded")
    call(python, "-c", script, *(ROOT / "tests/second_release" / name for name in names), cwd=tmp_path)
    call(python, "-c", "import distributed")
