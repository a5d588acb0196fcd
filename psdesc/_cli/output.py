"""How every command ends: the report on stdout, and the exit code."""

import functools
import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import click

from psdesc._base.errors import PsdescError
from psdesc._base.findings import Report
from psdesc._base.rules import CANNOT_RUN


def reporting(run: Callable[..., Report]) -> Callable[..., None]:
    """Make a command of a function that returns a `Report`; adds `--format` and `--strict`."""

    @click.option("--format", "output_format", type=click.Choice(["text", "json"]), default="text")
    @click.option("--strict", is_flag=True, help="Fail on warnings too.")
    @functools.wraps(run)
    def command(output_format: str, strict: bool, **arguments: Any) -> None:
        try:
            report, code = run(**arguments), 0
        except PsdescError as error:
            report, code = Report(findings=error.findings), error.exit_code
        failing = ("error", "warning") if strict else ("error",)
        if any(finding.rule == CANNOT_RUN.id for finding in report.findings):
            code = 2
        code = code or int(any(finding.severity in failing for finding in report.findings))
        if output_format == "json":
            findings = [asdict(finding) for finding in report.findings]
            click.echo(json.dumps({"format_version": 1, "findings": findings, **report.details}, indent=2))
        else:
            for finding in report.findings:
                click.echo(f"{finding.severity}[{finding.rule}] {finding}")
            click.echo(report.details.get("summary", ""))
        sys.exit(code)

    return command
