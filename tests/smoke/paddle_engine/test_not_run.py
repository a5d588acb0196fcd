"""What the engine cannot run is "not run", exit 2, and never a verdict."""

import ast
import os
import subprocess
import sys

import pytest

from tests.container import container
from tests.smoke.engine.jobs import BASES, base
from tests.support import CORPUS, ROOT, paddle_python, run

ON_PADDLE = ("--engine", "paddle", "--no-validate")


def assert_not_run(*arguments, saying):
    done = run("smoke", *arguments, *ON_PADDLE)
    assert done.code == 2
    assert saying in " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize(
    ("case", "saying"),
    [("one_slot_sync_adam", "sync mode"), ("gpubox_defaults", "gpubox mode")],
)
def test_a_mode_that_the_wheel_cannot_run(case, saying):
    assert_not_run(CORPUS / "one_ps" / case / "expected", saying=saying)


def test_pslib():
    assert_not_run(next(CORPUS.glob("pslib/*/expected/fleet.prototxt")).parent, saying="PSLib")


def test_cuda():
    assert_not_run(BASES / "ctr", "--device", "cuda", saying="CPU")


def test_too_many_processes():
    assert_not_run(BASES / "ctr", "--servers", 500, saying="500 servers")


def test_saving_a_geo_job(tmp_path):
    assert_not_run(BASES / "geo", "--save", tmp_path / "model", saying="geo table")
    assert not list(tmp_path.iterdir())


def test_a_flag_that_names_a_path(tmp_path):
    base("ctr", tmp_path, ("server", r"\A", f'init_gflags: "-max_body_size=9 -log_dir={tmp_path}"\n'))
    assert_not_run(tmp_path, saying="-log_dir")


def test_a_checkpoint_with_a_file_name_that_a_shell_would_read(tmp_path):
    (tmp_path / "000").mkdir()
    (tmp_path / "000/part-000 (copy).gz").touch()
    assert_not_run(BASES / "ctr", "--load", tmp_path, saying="shell")


def test_an_interpreter_without_paddle():
    assert_not_run(BASES / "ctr", "--paddle-python", sys.executable, saying="has no Paddle")


def test_a_paddle_that_does_not_import(tmp_path, monkeypatch):
    (tmp_path / "paddle").mkdir()
    (tmp_path / "paddle/__init__.py").write_text("import its_missing_library")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    arguments = ("--paddle-python", sys.executable, "--allow-open-ports")
    assert_not_run(BASES / "ctr", *arguments, saying="its_missing_library")


@pytest.mark.paddle
@pytest.mark.slow
def test_a_wheel_without_servers():
    assert_not_run(BASES / "ctr", "--paddle-python", paddle_python("3.3"), saying="cannot run this job")


def smoke_in(place, *flags, version="2.6", **environment):
    smoke = [sys.executable, "-m", "psdesc", "smoke", BASES / "ctr", *ON_PADDLE, "--steps", "4", *flags]
    command = [*place, *smoke, "--paddle-python", paddle_python(version)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=180)
    return done.returncode, " ".join((done.stdout + done.stderr).split())


@pytest.mark.paddle
@pytest.mark.slow
def test_in_a_default_container_it_runs_only_if_asked():
    place = container(refusing=["unshare"])
    code, output = smoke_in(place, PSDESC_ALLOW_OPEN_PORTS="")
    assert (code, "Docker" in output, "--allow-open-ports" in output) == (2, True, True)
    code, output = smoke_in(place, PSDESC_ALLOW_OPEN_PORTS="1")
    assert code == 0, output
    # The flag gets as far as this wheel's own refusal, which spares a second training.
    assert "cannot run this job" in smoke_in(place, "--allow-open-ports", version="3.3")[1]


@pytest.mark.paddle
@pytest.mark.slow
def test_an_ordinary_user_gets_a_private_network():
    code, output = smoke_in(container(user_namespaces=True), PSDESC_ALLOW_OPEN_PORTS="")
    assert code == 0, output


def test_what_runs_beside_paddle_needs_only_paddles_own_dependencies_and_python_3_8():
    shared = [
        "_processes.events",
        "_processes.launcher",
        "_processes.reporter",
        "_core.catalog.ops",
        "_core.catalog.paths",
    ]
    files = [ROOT / f"psdesc/{name.replace('.', '/')}.py" for name in shared]
    files += [ROOT / f"psdesc/{package}/__init__.py" for package in ("_processes", "_core", "_core/catalog")]
    imported = set()
    for file in (*ROOT.glob("psdesc/_guest/*.py"), *files):
        tree = ast.parse(file.read_text(), feature_version=(3, 8))
        tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING")]
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    allowed = (
        "paddle",
        "numpy",
        "google.protobuf",
        *(f"psdesc.{name}" for name in (*shared, "_guest")),
    )
    foreign = [name for name in imported if name.partition(".")[0] not in sys.stdlib_module_names]
    assert "paddle" in foreign
    assert [name for name in foreign if not name.startswith(allowed)] == []
