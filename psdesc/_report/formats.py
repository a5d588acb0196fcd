"""The report formats. Each is the `render` of one module, imported only when it is used."""

import importlib

from psdesc._report.outcome import Outcome

FORMATS = {
    "text": "terminal",
    "json": "json_report",
    "github": "github",
    "sarif": "sarif",
    "junit": "junit",
    "markdown": "markdown",
    "html": "html",
}
DESCRIBE_RULES = ("sarif", "html")
"""The formats that read `Outcome.rules`."""


def render(outcome: Outcome, output_format: str) -> str:
    return str(importlib.import_module(f"psdesc._report.{FORMATS[output_format]}").render(outcome))
