import pytest

from tests.evaluate.criteo import Criteo
from tests.migrate.conftest import call_paddle, fork_servers  # noqa: F401


@pytest.fixture(scope="session")
def criteo(tmp_path_factory):
    return Criteo(tmp_path_factory.mktemp("criteo"))
