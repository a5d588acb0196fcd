"""Smoke runs on real Paddle, of recorded jobs with a few edits."""

import psdesc
from tests.smoke.engine.jobs import base, errors, statuses
from tests.support import paddle_python

STEPS = 6


def on_paddle(source, **options):
    options = {"validate": False, "steps": STEPS, "paddle_python": paddle_python(), **options}
    return psdesc.smoke(source, engine="paddle", **options)


def edited(name, folder, *edits, **options):
    return on_paddle(folder, **{**base(name, folder, *edits), **options})


def passed_checks(report):
    assert not errors(report), errors(report)
    return {name for name, status in statuses(report).items() if status == "passed"}


def detail(report, check):
    return next(entry["detail"] for entry in report.details["smoke"]["checks"] if entry["name"] == check)
