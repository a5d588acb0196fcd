import click
import pytest
from click.testing import CliRunner

from psdesc import Report
from psdesc._cli.output import reporting
from tests.support import Run


@pytest.fixture
def show(tmp_path, monkeypatch):
    """Run a command that ends with the given findings and details."""
    monkeypatch.chdir(tmp_path)

    def run(output_format, *findings, flags=(), runner=None, color=False, **details):
        command = click.command("check")(reporting(lambda: Report(findings=findings, details=details)))
        done = (runner or CliRunner()).invoke(
            command, ["--format", output_format, *flags], catch_exceptions=False, color=color
        )
        return Run(done.exit_code, done.stdout, done.stderr)

    return run
