import pytest

from tests.support import paddle_python


@pytest.fixture
def python(tmp_path, monkeypatch):
    """Paddle's, with an empty folder for the job as the current one."""
    (tmp_path / "job").mkdir()
    monkeypatch.chdir(tmp_path / "job")
    return str(paddle_python())
