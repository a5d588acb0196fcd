import pytest

from tests.live.conftest import fork_servers  # noqa: F401


@pytest.fixture(scope="session")
def call_paddle(fork_servers):  # noqa: F811
    """Calls a function of `tests/live/checks/migration.py` in `folder`."""
    from tests.migrate.jobs import call_in

    return lambda *arguments: call_in(fork_servers("2.6"), *arguments)
