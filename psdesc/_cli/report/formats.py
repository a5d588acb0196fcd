"""The report formats, and the JSON report. The others are imported only when they are used."""

import importlib
import json
import math
from collections.abc import Mapping
from typing import Any

from psdesc._cli.report.outcome import Outcome

FORMATS = {
    "text": "terminal",
    "json": "formats",
    "github": "ci",
    "gitlab": "ci",
    "sarif": "ci",
    "junit": "ci",
    "markdown": "pages",
    "html": "pages",
}
"""Each with the module that has its `render_<format>`."""
DESCRIBE_RULES = ("sarif", "html")
"""The formats that read `Outcome.rules`."""


def render(outcome: Outcome, output_format: str) -> str:
    module = importlib.import_module(f"psdesc._cli.report.{FORMATS[output_format]}")
    return str(getattr(module, f"render_{output_format}")(outcome))


FORMAT_VERSION = 1


def render_json(outcome: Outcome) -> str:
    """The report for programs."""
    document = {
        "format_version": FORMAT_VERSION,
        "passed": outcome.exit_code == 0,
        "findings": [vars(finding) for finding in outcome.report.findings],
    }
    for key, value in outcome.report.details.items():
        document.setdefault(key, _finite(value))
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
