"""ServerRanks. Without a GPU, the `meta` device stands in for one."""

from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import psdesc
from psdesc._processes.reporter import LostContactError
from psdesc._run.smoke import prepare_job
from psdesc._run.torch_engine.client import Client
from psdesc._run.torch_engine.devices import gpu_failure
from psdesc._run.torch_engine.links import ClusterLink, LocalLink
from psdesc._run.torch_engine.server import Server
from psdesc._run.torch_engine.tables.base import ServerRanks
from psdesc._run.torch_engine.tables.sparse import SparseTable
from psdesc._run.torch_engine.trainer import movements
from psdesc._run.torch_engine.trainer.checkpoint import load_checkpoint, save_checkpoint
from psdesc._run.torch_engine.trainer.program import PreparedProgram, start_values
from psdesc._run.torch_engine.trainer.worker import Worker
from tests.smoke.engine.jobs import BASES, ONE_OF_EACH_MODE, generated, many_tables
from tests.support import ROOT, run_json

META, CPU = torch.device("meta"), torch.device("cpu")
aten = torch.ops.aten


class LikeCuda(TorchDispatchMode):
    """`meta` tensors that refuse to mix with the CPU's as CUDA's do, and read back as ones."""

    def __init__(self):
        super().__init__()
        self.on_device = 0
        self.crossings = 0
        """Copies to or from the device, and waits for it."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        sides = {x.device for x in tensors} | {kwargs.get("device")} - {None}
        self.crossings += function in (aten._to_copy.default, aten.copy_.default) and len(sides) > 1
        if not any(x.is_meta for x in tensors):
            return function(*args, **kwargs)
        self.on_device += 1
        if function is aten._to_copy.default and kwargs.get("device") == CPU:
            return torch.ones(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)
        if function is aten._local_scalar_dense.default:
            self.crossings += 1
            return 1
        if function is aten.copy_.default:
            return args[0] if args[0].is_meta else args[0].fill_(1)
        if function.overloadpacket in (aten.index, aten.index_put_, aten.index_put) and args[0].is_meta:
            tensors = [args[0], *args[2:3]]  # indices may come from the CPU
        if not all(x.is_meta or not x.dim() for x in tensors):
            raise RuntimeError(f"{function} mixes devices")
        return function(*args, **kwargs)


def test_the_stand_in_for_cuda_notices_a_mix():
    with LikeCuda(), pytest.raises(RuntimeError, match="mixes devices"):
        torch.ones(3, device=META).index_select(0, torch.tensor([0]))


def on_meta(job):
    files, gpubox = job.descriptors, job.descriptors.mode == "gpubox"
    place = ServerRanks(2, range(2), device=META if gpubox else CPU, gpubox=gpubox)
    link = LocalLink(Server(files.server or files.fleet, place))
    client = Client(files.worker or files.fleet, job.cluster, link, gpubox=gpubox)
    prepared = PreparedProgram(job, 0, link, META)
    return Worker(job, client, [prepared], start_values(job, [prepared]), META), prepared


@pytest.mark.parametrize("case", ONE_OF_EACH_MODE)
def test_no_step_mixes_devices(case, monkeypatch):
    job = prepare_job(generated(case), batch_size=4, steps=1)
    with LikeCuda() as mode:
        worker, prepared = on_meta(job)
        movements.probe(worker, prepared)
        before = worker.dense.held(prepared.trainer.dense)
        assert worker.step(prepared, prepared.batch(0)).is_meta
        _, keys = worker.evaluate(prepared, {})
        movements.in_training(worker, prepared, before, worker.dense.held(prepared.trainer.dense), keys)
        # Every row's server reads back as 1, which does not hold every key.
        monkeypatch.setattr(SparseTable, "_local_shards", lambda self, keys, servers: servers * 0)
        load_checkpoint(worker, save_checkpoint(worker, settle=True))
    assert mode.on_device
    assert all(value.is_meta for value in worker.values.values())
    if job.mode == "gpubox":
        assert worker.client.link.server.tables[0].store.rows.is_meta


def one_step(source):
    job = prepare_job(source, batch_size=4, steps=1)
    with LikeCuda() as mode:
        worker, prepared = on_meta(job)
        worker.begin_pass(prepared)
        mode.crossings = 0
        assert worker.step(prepared, prepared.batch(0)).is_meta
    return mode


def test_copies_and_waits_do_not_grow_with_the_slots_or_tables():
    few, many = (one_step(many_tables(widths)).crossings for widths in ([4, 5], [4, 4, 4, 5, 6, 7, 8]))
    assert 0 < few == many


class MakesCpuTensors(nn.Module):
    def __init__(self):
        super().__init__()
        self.emb, self.out = nn.Embedding(50, 4, sparse=True), nn.Linear(4, 1)
        self.scale = torch.full([4], 2.0)

    def forward(self, ids, click):
        total = torch.zeros(len(ids), 4)
        total.add_(self.emb(ids % 50) * self.scale + torch.Tensor([1, 2, 3, 4]))
        return (self.out(total) - click).square().mean()


def test_a_module_may_make_and_keep_cpu_tensors():
    model = MakesCpuTensors(), (torch.tensor([1, 2]), torch.zeros(2, 1))
    assert one_step(psdesc.generate(model, ROOT / "examples/criteo_dnn/async.yaml", servers=2)).on_device


NCCL = """NCCL error in: /pytorch/torch/csrc/distributed/c10d/NCCLUtils.cpp:77, NCCL version 2.27.5
{}: A call failed.
Last error:
{}"""


@pytest.mark.parametrize(
    ("raised", "message", "fix"),
    [
        (
            NCCL.format("ncclSystemError", "No space in /dev/shm"),
            "NCCL failed: No space in /dev/shm.",
            "doctor",
        ),
        (
            "CUDA out of memory. Tried to allocate 2 GiB.",
            "The GPU failed: CUDA out of memory.",
            "--batch-size",
        ),
        ("CUDA error: device-side assert triggered\nMore.", "device-side assert triggered.", "--device cpu"),
        (NCCL.format("ncclRemoteError", "The peer has gone"), None, None),
        ("The size of tensor a must match", None, None),
    ],
)
def test_a_gpus_failure_is_no_verdict_on_the_job(raised, message, fix):
    error = LostContactError("it lost contact")
    error.__cause__ = RuntimeError(raised)
    failure = gpu_failure(error)
    if message is None:
        assert failure is None
    else:
        assert failure.exit_code == 2
        assert failure.findings[0].message.endswith(message) and fix in failure.findings[0].fix


def test_one_trainer_with_a_gpu_reduces_over_nccl(monkeypatch):
    calls = []
    monkeypatch.setattr(dist, "get_rank", lambda: 0)
    monkeypatch.setattr(dist, "is_nccl_available", lambda: True)
    monkeypatch.setattr(dist, "new_group", lambda ranks, backend: (ranks, backend))
    monkeypatch.setattr(dist, "all_reduce", lambda values, group: calls.append((values.device, group)))
    ClusterLink(0, 1, SimpleNamespace(waiting=bool), lambda *_: [], "host/card").all_reduce(
        torch.ones(2, device=META)
    )
    assert calls == [(META, ([0], "nccl"))]


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA device")
@pytest.mark.usefixtures("launcher")
@pytest.mark.parametrize("command", [["smoke", BASES / "async"], ["doctor"]])
def test_cuda_without_a_gpu_is_not_run(command):
    done = run_json(*command, "--device", "cuda")
    assert done.code == 2
    assert "`cuda` was asked for" in done.errors[0]["message"]
