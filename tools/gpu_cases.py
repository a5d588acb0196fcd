"""The cases of `gpu_check.py`. Each is given the target, and raises if the device does not do as the CPU."""

import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import torch

import psdesc
from benchmarks import plain_torch
from psdesc._model.reader import read_model
from psdesc._project.stages import generate_job, load_project
from psdesc._run.networks.node import CPU
from psdesc._run.smoke import prepare_job
from psdesc._run.torch_engine.devices import choose_device, describe, occupy
from tests.smoke.engine.jobs import ONE_OF_EACH_MODE, base, errors, generated, statuses
from tests.smoke.networks.recordings import EXACT, RECORDINGS, assert_like_paddle
from tests.smoke.networks.training import Trainer
from tests.support import CORPUS, ROOT, read_case
from tests.torch_programs import on_gpu

EVERY_NTH_FAULT = 9
STRATEGY = ROOT / "examples/criteo_dnn/async.yaml"
_LONGEST_RUN_S = 150


class Target:
    """The device under test. This process computes on it as a trainer does."""

    def __init__(self, name: str, deadline: float, *, quick: bool) -> None:
        self.name, self.device, self._deadline = name, choose_device(name, 0), deadline
        self.steps, self.quick = 4 if quick else 20, quick
        torch.set_num_threads(1)
        occupy(self.device)

    @property
    def description(self) -> str:
        if self.device.type == "cuda":
            return describe(self.device)
        return "the CPU alone" if self.device == CPU else "a simulated GPU, which proves nothing about a card"

    @property
    def timeout(self) -> float:
        return max(1, min(_LONGEST_RUN_S, self._deadline - time.monotonic()))

    def smoke(self, source: object, *, device: str | None = None, **options: object) -> psdesc.Report:
        device = device or self.name
        report = psdesc.smoke(source, device=device, validate=False, timeout=self.timeout, **options)
        assert (used := report.details["smoke"]["device"]).startswith(device), f"it ran on {used}"
        return report

    def smoke_as_on_the_cpu(self, source: object, **options: object) -> psdesc.Report:
        report = self.smoke(source, steps=self.steps, **options)
        if self.device != CPU:
            on_cpu = self.smoke(source, device="cpu", steps=self.steps, **{**options, "save": None})
            assert statuses(report) == statuses(on_cpu), f"the verdicts differ: {errors(report)[:1]}"
            if on_cpu.passed:
                losses = (torch.tensor(each.details["smoke"]["losses"]) for each in (report, on_cpu))
                torch.testing.assert_close(*losses, rtol=2e-2, atol=1e-3)
        return report

    def trains(self, source: object, **options: object) -> psdesc.Report:
        report = self.smoke_as_on_the_cpu(source, **options)
        assert report.passed, errors(report)[0].message
        return report


def operator(name: str, target: Target) -> None:
    """The recordings are Paddle's, on a CPU."""
    assert_like_paddle(RECORDINGS[name], target.device.type)


def module(habit: str, target: Target) -> None:
    program, results = read_model(f"{on_gpu.__file__}:build_{habit}").programs[0], []
    for device in (target.device, CPU):
        trainer = Trainer(program, device=device, batches=1)
        loss = trainer.loss(0)
        assert loss.device == device, f"the loss is on {loss.device}"
        leaves = [x for x in (*trainer.values.values(), *trainer.tables.values()) if x.requires_grad]
        computed = (loss, *torch.autograd.grad(loss, leaves), *trainer.values.values())
        results.append([x.detach().cpu() for x in computed])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5)


def job(make: Callable[[], object], target: Target) -> str | None:
    report = target.trains(make())
    notes = (each.message for each in report.findings)
    return next((note for note in notes if "`resume` was checked on the CPU" in note), None)


def nccl(target: Target) -> None:
    """With a card to itself, a trainer reduces over NCCL."""
    report = target.trains(generated("one_ps/deepfm_sync_sgd", trainers=1))
    cluster = report.details["smoke"]["checks"][0]["detail"]
    assert ("over NCCL" in cluster) == (target.device != CPU), f"the run had {cluster}"


def checkpoint(make: Callable[[], object], target: Target, *, frozen: bool, evaluated: bool) -> None:
    """A model is trained and saved, and trained on from there. `frozen` says that it has such a parameter."""
    source = make()
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "saved")
        first = target.trains(source, save=saved)
        assert not frozen or statuses(first)["frozen-stays"] == "passed", "no frozen parameter was checked"
        second = target.trains(source, load=saved)
        (start, end), resumed = map(_losses(first).get, ("before", "after")), _losses(second)["before"]
        assert abs(resumed - end) < abs(resumed - start), f"it saved a loss of {end}, and loaded {resumed}"
        if evaluated:
            _evaluate(source, saved, target)


def _evaluate(source: object, saved: Path, target: Target) -> None:
    data = saved.with_name("data.txt")
    slots, predictions = _write_data(source, data), []
    for device in (target.name, "cpu"):
        out = saved.with_name(f"predictions{len(predictions)}.txt")
        report = psdesc.evaluate(saved, data, source, slots=slots, device=device, out=out)
        used = report.details["evaluation"]["device"]
        assert report.passed and used.startswith(device), f"evaluated on {used}: {errors(report)[:1]}"
        predictions.append(np.loadtxt(out))
    np.testing.assert_allclose(*predictions, rtol=1e-3, atol=1e-5)


def _losses(report: psdesc.Report) -> dict[str, float]:
    return report.details["smoke"]["loss"]


def _write_data(source: object, file: Path) -> list[str]:
    """Samples like those of a smoke run, as MultiSlot text. Returns the slots."""
    job = prepare_job(source)
    batch = job.data[0].batch(300, 0)
    slots, columns = list(job.model.slots or batch), []
    for values, lengths in map(batch.get, slots):
        spans = pairwise(accumulate(lengths, initial=0))
        columns.append([" ".join(map(str, [end - start, *values[start:end]])) for start, end in spans])
    file.write_text("".join(" ".join(sample) + "\n" for sample in zip(*columns, strict=True)))
    return slots


def fault(folder: Path, target: Target) -> None:
    case = read_case(folder)
    with tempfile.TemporaryDirectory() as files:
        options = base(case["base"], Path(files))
        for file in folder.glob("*.prototxt"):
            shutil.copy(file, files)
        report = target.smoke_as_on_the_cpu(files, **options)
    assert report.passed == (case["paddle"] == "ok"), "Paddle's verdict differs"


def doctor(target: Target) -> str:
    report = psdesc.doctor(device=target.name, timeout=target.timeout)
    assert report.passed, errors(report)[0].message
    assert target.device == CPU or "over nccl" in report.details["summary"], "NCCL was not used"
    return report.details["summary"]


def throughput(target: Target) -> str:
    """Both sides leave out their first step, which loads the kernels."""
    steps, batch = (2, 16) if target.quick else (60, 1000)
    source = psdesc.generate(f"{plain_torch.__file__}:build", STRATEGY, servers=2, trainers=2)
    rates = {}
    for device in dict.fromkeys((target.name, "cpu")):
        verdict = target.smoke(source, device=device, steps=steps, batch_size=batch).details["smoke"]
        assert verdict["examples_per_s"], f"the cluster did not finish on {device}"
        rates[f"psdesc on {verdict['device']}"] = verdict["examples_per_s"]
    # The simulated GPU has no sparse gradients.
    plain = "cuda" if target.device.type == "cuda" else "cpu"
    rates[f"plain torch on {plain}"] = plain_torch.examples_per_s(2 * steps, batch, plain)
    return "Examples per second: " + "; ".join(f"{name}, {rate:,.0f}" for name, rate in rates.items()) + "."


def steps(*, quick: bool) -> dict[str, dict[str, Callable[[Target], str | None]]]:
    """The most telling first, in case the time runs out."""
    examples = {each.name: partial(generate_job, each) for each in load_project(ROOT).select([])}
    modes = {case: partial(generated, case) for case in ONE_OF_EACH_MODE}
    gpu_module = partial(psdesc.generate, f"{on_gpu.__file__}:build", STRATEGY, servers=2, trainers=2)
    faults = sorted(file.parent for file in (CORPUS / "faults").glob("[!_]*/case.*"))[::EVERY_NTH_FAULT]
    in_clusters = {
        "Checkpoints": {
            "a module": partial(checkpoint, gpu_module, frozen=True, evaluated=True),
            "Criteo DNN": partial(checkpoint, examples.pop("criteo_async"), frozen=False, evaluated=True),
            # `evaluate` reads only Paddle's files, which lack what the trainers of these two hold.
            "frozen": partial(checkpoint, partial(generated, "one_ps/frozen"), frozen=True, evaluated=False),
            "gpubox": partial(checkpoint, modes.pop("one_ps/gpubox_defaults"), frozen=False, evaluated=False),
        },
        "NCCL": {"one trainer in sync mode": nccl},
        "Doctor": {"doctor": doctor},
        "Throughput": {"Criteo DNN": throughput},
        "Modes": {case: partial(job, make) for case, make in modes.items()},
        "Example jobs": {name: partial(job, make) for name, make in examples.items()},
        "Faults": {folder.name: partial(fault, folder) for folder in faults},
    }
    return {
        "Operators": {name: partial(operator, name) for name in EXACT},
        "Modules": {habit.__name__: partial(module, habit.__name__) for habit in on_gpu.HABITS},
        **{title: dict([*cases.items()][: 1 if quick else None]) for title, cases in in_clusters.items()},
    }
