"""`pytest --every-rule` fails unless the tests made psdesc raise each of its rules at least once.

Only a whole run with Paddle can do that, so `make test` asks for it where Paddle is installed.
"""

import pytest

from psdesc._core.registry import all_rules
from tests.raised import RAISED, record_findings


def pytest_addoption(parser):
    parser.addoption("--every-rule", action="store_true", help="Fail if no test raises some rule.")


def pytest_configure(config):
    record_findings()


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    RAISED.update(getattr(node, "workeroutput", {}).get("raised", ()))


def pytest_sessionfinish(session):
    config = session.config
    if hasattr(config, "workeroutput"):
        config.workeroutput["raised"] = sorted(RAISED)
    elif config.getoption("every_rule") and (missing := sorted(all_rules().keys() - RAISED)):
        config.get_terminal_writer().line(f"\nNo test raised the rules {', '.join(missing)}.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
