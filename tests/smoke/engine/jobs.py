"""Descriptor folders to smoke-train, and what to ask of a verdict."""

import re

import psdesc
from tests.support import CORPUS, read_case

BASES = CORPUS / "faults/_bases"


def base(name, folder, *edits):
    """A copy of a recorded healthy job. An edit is (files, pattern, replacement), for the first match."""
    folder.mkdir(exist_ok=True)
    for file in (BASES / name).glob("*.prototxt"):
        (folder / file.name).write_text(file.read_text())
    edit(folder, *edits)
    case = read_case(BASES / name)
    return {"program": BASES / name / "program", "servers": case["servers"], "trainers": case["trainers"]}


def edit(folder, *edits):
    for names, pattern, replacement in edits:
        for file in (folder / f"{name}.prototxt" for name in names.split()):
            text, count = re.subn(
                pattern, replacement, file.read_text(), count=1, flags=re.MULTILINE | re.DOTALL
            )
            assert count, f"{file.name} has no {pattern}"
            file.write_text(text)


def generated(case, strategy=None, **options):
    """From a recorded case, such as `one_ps/wide_deep_async`."""
    folder = CORPUS / case
    recorded = read_case(folder)
    loss = recorded["loss"]
    if not isinstance(loss, str):
        loss = [f"{index}:{name}" for index, name in zip(recorded["loss_program"], loss, strict=True)]
    options = {"servers": 2, "trainers": 2, "heter_trainers": recorded.get("heter_trainers", 0), **options}
    program = folder / ("forward" if strategy else "program")
    return psdesc.generate(program, strategy or folder / "strategy.yaml", loss=loss, **options)


TOO_HIGH_WHEN_MERGED = 0.2


def at_rate(rate):
    """A small regression under SGD, whose rows move too little to matter."""
    rule = {"name": "SparseAdaGradSGDRule", "adagrad": {"learning_rate": 0.01}}
    table = {"shard_num": 1, "accessor": {"embed_sgd_param": rule, "embedx_sgd_param": rule}}
    strategy = {
        "runner": {"sync_mode": "async"},
        "hyper_parameters": {"optimizer": {"class": "SGD", "learning_rate": rate}},
        "table_parameters": {"emb": table},
    }
    return generated("one_ps/param_options", strategy, servers=1, trainers=1)


def errors(report):
    return [finding for finding in report.findings if finding.severity == "error"]


def statuses(report):
    return {check["name"]: check["status"] for check in report.details["smoke"]["checks"]}


def assert_trains(report, *checks):
    assert not errors(report)
    found = statuses(report)
    expected = ("cluster", "finite", "loss-falls", "save-load", "resume", *checks)
    assert {name: found[name] for name in expected} == dict.fromkeys(expected, "passed")
