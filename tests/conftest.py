import pytest

from psdesc._run.torch_engine.run import one_launcher


@pytest.fixture(scope="module")
def launcher():
    """Imports torch once for a module's runs."""
    with one_launcher():
        yield
