"""Descriptor folders to smoke-train, and what to ask of a verdict."""

import random
import re
from functools import partial
from types import SimpleNamespace

import torch
from torch import nn

import psdesc
from psdesc._run.networks.node import CPU
from psdesc._run.torch_engine.links import LocalLink
from psdesc._run.torch_engine.server import Server
from psdesc._run.torch_engine.tables.base import ServerRanks
from psdesc._run.torch_engine.trainer.training_run import TrainingRun
from tests.support import CORPUS, read_case

BASES = CORPUS / "faults/_bases"
ONE_OF_EACH_MODE = [
    "one_ps/data_norm_async",
    "one_ps/deepfm_sync_sgd",
    "one_ps/geo_adagrad",
    "one_ps/gpubox_defaults",
    "one_ps/heter_light_stage",
    "pslib/ctr_use_cvm",
    "pslib/ctr_no_use_cvm",
]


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


class ManyTables(nn.Module):
    def __init__(self, widths):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(30, width, sparse=True) for width in widths)
        self.out = nn.Linear(sum(widths), 1)

    def forward(self, slots, click):
        rows = torch.cat([table(ids) for table, ids in zip(self.tables, slots, strict=True)], dim=1)
        return nn.functional.binary_cross_entropy_with_logits(self.out(rows), click)


def many_tables(widths, mode="async", **options):
    """A table of each width, of 3 shards. In geo mode, all have the same 30 ids."""
    torch.manual_seed(0)
    model = ManyTables(widths), ([torch.tensor([1, 2]) for _ in widths], torch.tensor([[0.0], [1.0]]))
    strategy = {
        "runner": {"sync_mode": mode, "thread_num": 1},
        "hyper_parameters": {"optimizer": {"class": "Adam", "learning_rate": 0.01}},
        "table_parameters": {f"tables_{index}": {"shard_num": 3} for index in range(len(widths))},
    }
    return psdesc.generate(model, strategy, servers=2, trainers=2, **options)


TOO_HIGH_WHEN_MERGED = 0.2


def at_rate(rate, optimizer="SGD"):
    """A small regression, whose rows move too little to matter."""
    rule = {"name": "SparseAdaGradSGDRule", "adagrad": {"learning_rate": 0.01}}
    table = {"shard_num": 1, "accessor": {"embed_sgd_param": rule, "embedx_sgd_param": rule}}
    strategy = {
        "runner": {"sync_mode": "async"},
        "hyper_parameters": {"optimizer": {"class": optimizer, "learning_rate": rate}},
        "table_parameters": {"emb": table},
    }
    return generated("one_ps/param_options", strategy, servers=1, trainers=1)


def with_an_offset(rate, folder):
    """A regression whose loss falls far through its last bias alone, as one on rare clicks does."""
    dice, data = random.Random(0), folder / "train.txt"
    ids = [(dice.randint(1, 9), dice.randint(1, 9)) for _ in range(2000)]
    data.write_text("".join(f"1 {a} 1 {b} 4 1 1 1 1 1 {200 + 15 * (a - 5)}\n" for a, b in ids))
    options = base("async", folder, ("server worker", r"(MemoryDenseTable.*?&)0\.00999\d*", rf"\g<1>{rate}"))
    return {**options, "data": data, "slots": ["item", "user", "x", "y"]}


def local_link(job, device=CPU):
    servers, gpubox = job.cluster.servers, job.descriptors.mode == "gpubox"
    place = ServerRanks(servers, range(servers), device=device if gpubox else CPU, gpubox=gpubox)
    return LocalLink(Server(job.descriptors.server or job.descriptors.fleet, place))


def run_in_this_process(job, device=CPU):
    """So that a test can change the engine."""
    link = partial(local_link, job, device)
    silent = SimpleNamespace(phase=lambda name: None, progress=lambda done, total: None)
    return TrainingRun(job, link(), device, silent, link).run()


def errors(report):
    return [finding for finding in report.findings if finding.severity == "error"]


def statuses(report):
    return {check["name"]: check["status"] for check in report.details["smoke"]["checks"]}


def assert_trains(report, *checks):
    assert not errors(report)
    found = statuses(report)
    expected = ("cluster", "finite", "loss-falls", "save-load", "resume", *checks)
    assert {name: found[name] for name in expected} == dict.fromkeys(expected, "passed")
