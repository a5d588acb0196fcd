"""The engine on the simulated GPU, without a cluster. `test_devices.py` gives this file a process."""

import pickle
import random
import sys

import pytest
import torch
from torch import nn

import psdesc
from psdesc._model.reader import read_model
from psdesc._run.smoke import prepare_job
from psdesc._run.torch_engine import devices
from psdesc._run.torch_engine.client import Client
from psdesc._run.torch_engine.trainer.program import PreparedProgram, start_values
from psdesc._run.torch_engine.trainer.worker import Worker
from psdesc._run.verdict import judge
from tests.simulated_gpu import COUNTS, CPU, GPU
from tests.smoke.engine.jobs import (
    ONE_OF_EACH_MODE,
    generated,
    local_link,
    many_tables,
    run_in_this_process,
    statuses,
)
from tests.smoke.networks.recordings import RECORDINGS, assert_like_paddle, fused, program_of
from tests.smoke.networks.training import Trainer
from tests.support import ROOT
from tests.torch_programs import on_gpu
from tests.torch_programs.helpers import CLICK, IDS, ONE_PS, log_loss, module_of, table

torch.set_num_threads(1)
IMPORTED = set(sys.modules)
devices.occupy(GPU)
IMPORTED_FOR_THE_GPU = set(sys.modules) - IMPORTED


def test_a_trainers_mode_is_deterministic_and_imports_nothing():
    assert torch.are_deterministic_algorithms_enabled() and not torch.backends.cudnn.allow_tf32
    assert torch.is_deterministic_algorithms_warn_only_enabled() and not IMPORTED_FOR_THE_GPU


@pytest.mark.parametrize(
    "refused",
    [
        lambda x: x + torch.ones(2),
        lambda x: x.index_select(0, torch.tensor([0])),
        lambda x: x.numpy(),
        lambda x: x.uniform_(generator=torch.Generator()),
        lambda x: x.long() @ x.long(),
    ],
)
def test_it_refuses_what_cuda_refuses(refused):
    with pytest.raises((RuntimeError, TypeError)):
        refused(torch.ones(2, device=GPU))


@pytest.mark.parametrize("case", ONE_OF_EACH_MODE[1:])
def test_a_run_in_each_mode_equals_the_cpus(case):
    """The GPU check, which the tests run too, has the first."""
    job = prepare_job(generated(case), batch_size=4, steps=2)
    COUNTS.clear()
    on_gpu, on_cpu = (run_in_this_process(job, device) for device in (GPU, CPU))
    assert COUNTS["calls"] and on_gpu.losses == pytest.approx(on_cpu.losses, rel=1e-5)
    assert on_gpu.assumptions == on_cpu.assumptions
    assert statuses(judge(job, on_gpu, engine="torch")) == statuses(judge(job, on_cpu, engine="torch"))


def test_gpubox_holds_its_rows_on_the_gpu():
    link = local_link(prepare_job(generated("one_ps/gpubox_defaults")), GPU)
    assert link.server.tables[0].store.rows.device == GPU


@pytest.mark.parametrize("name", ["pooled_cvm_kept", "pooled_cvm_dropped"])
def test_the_fused_operator(name):
    assert_like_paddle(RECORDINGS[name], GPU.type, fused(program_of(RECORDINGS[name])))


@pytest.mark.parametrize("name", ["criteo_dnn", "wide_deep", "pslib_ctr_cvm", "data_norm"])
def test_a_plain_module_never_leaves_the_gpu(name):
    program = read_model(f"{ROOT}/tests/torch_programs/twins.py:{name}").programs[0]
    trainer = Trainer(program, device=GPU, batches=1)
    feeds = trainer.network.feeds(trainer.batches[0], GPU)
    COUNTS.clear()
    (loss,) = trainer.network.losses(
        feeds, trainer.values, lambda asked: [trainer.tables[x.lookups[0].table][x.ids % 9] for x in asked]
    )
    loss.backward()
    assert not COUNTS["copies"]
    assert all(x.grad.device == GPU for x in (*trainer.values.values(), *trainer.tables.values()))


def crossings_of_a_step(source):
    job = prepare_job(source, batch_size=4, steps=1)
    link = local_link(job, GPU)
    prepared = PreparedProgram(job, 0, link, GPU)
    client = Client(job.descriptors.worker, job.cluster, link)
    worker = Worker(job, client, [prepared], start_values(job, [prepared]), GPU)
    worker.begin_pass(prepared)
    COUNTS.clear()
    worker.step(prepared, prepared.batch(0))
    return COUNTS["copies"] + COUNTS["waits"]


def test_copies_and_waits_do_not_grow_with_the_slots_or_tables():
    few, many = (crossings_of_a_step(many_tables(widths)) for widths in ([4, 5], [4, 4, 4, 5, 6, 7, 8]))
    assert 0 < few == many


def test_resume_passes_a_model_whose_gpu_kernels_do_not_repeat_their_results():
    draw = random.Random(0)

    def forward(self, ids, click):
        noise = 0 if ids.device == CPU else draw.uniform(-1, 1)
        return log_loss(self.out(self.emb(ids) + noise), click)

    source = psdesc.generate((module_of(forward, emb=table(), out=nn.Linear(4, 1)), (IDS, CLICK)), ONE_PS)
    job = prepare_job(source, batch_size=4, steps=2)
    report = judge(job, run_in_this_process(job, GPU), engine="torch")
    assert statuses(report)["resume"] == "passed"
    assert any("`resume` was checked on the CPU" in each.message for each in report.findings)


def test_a_module_that_is_on_the_gpu_already_gets_the_same_descriptors_and_can_be_sent():
    def forward(self, ids, click):
        return log_loss(self.out(self.emb(ids) * self.scale), click.to(on_gpu.DEVICE))

    module, files = module_of(forward, emb=table(), out=nn.Linear(4, 1)), []
    for device in (CPU, GPU):
        module.to(device).scale = torch.ones(4, device=device)
        source = psdesc.generate((module, (IDS.to(device), CLICK.to(device))), ONE_PS)
        files.append({name: text for name, text in source.files.items() if name.endswith(".prototxt")})
    assert files[0] == files[1]
    sent = pickle.loads(pickle.dumps(prepare_job(source).model.programs[0]))
    assert sent.module.live()[0].scale.device == CPU and Trainer(sent, batches=1).loss(0).isfinite()


def test_a_file_that_sets_the_default_device_does_not_set_psdescs(tmp_path):
    (tmp_path / "model.py").write_text(
        "import torch\nfrom tests.torch_programs.twins import wide_deep as build\n"
        f"torch.set_default_device('{GPU}')\n"
    )
    program = read_model(f"{tmp_path}/model.py:build").programs[0]
    assert torch.ones(1).device == CPU and Trainer(program, device=GPU, batches=1).loss(0).isfinite()
