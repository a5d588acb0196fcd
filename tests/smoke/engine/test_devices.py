"""Placement. Without a GPU, the `meta` device stands in for one."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import psdesc
from psdesc._api.smoke import prepare_job
from psdesc._smoke.torch_engine.client import Client
from psdesc._smoke.torch_engine.links import LocalLink
from psdesc._smoke.torch_engine.server import Server
from psdesc._smoke.torch_engine.tables.base import Placement
from psdesc._smoke.torch_engine.tables.sparse import SparseTable
from psdesc._smoke.torch_engine.trainer import movements
from psdesc._smoke.torch_engine.trainer.program import PreparedProgram, start_values
from psdesc._smoke.torch_engine.trainer.worker import Worker, load_checkpoint, save_checkpoint
from tests.smoke.engine.jobs import BASES, assert_trains, generated
from tests.support import run_json

CASES = [
    "one_ps/data_norm_async",
    "one_ps/deepfm_sync_sgd",
    "one_ps/geo_adagrad",
    "one_ps/gpubox_defaults",
    "one_ps/heter_light_stage",
    "pslib/ctr_use_cvm",
    "pslib/ctr_no_use_cvm",
]
META, CPU = torch.device("meta"), torch.device("cpu")
aten = torch.ops.aten
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


class LikeCuda(TorchDispatchMode):
    """`meta` tensors that refuse to mix with the CPU's as CUDA's do, and read back as ones."""

    def __init__(self):
        super().__init__()
        self.on_device = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        if not any(x.is_meta for x in tensors):
            return function(*args, **kwargs)
        self.on_device += 1
        if function is aten._to_copy.default and kwargs.get("device") == CPU:
            return torch.ones(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)
        if function is aten._local_scalar_dense.default:
            return 1
        if function is aten.copy_.default:
            return args[0] if args[0].is_meta else args[0].fill_(1)
        if function.overloadpacket in (aten.index, aten.index_put_, aten.index_put) and args[0].is_meta:
            tensors = [args[0], *args[2:3]]  # indices may come from the CPU
        assert all(x.is_meta or not x.dim() for x in tensors), f"{function} mixes devices"
        return function(*args, **kwargs)


def test_the_stand_in_for_cuda_notices_a_mix():
    with LikeCuda(), pytest.raises(AssertionError, match="mixes devices"):
        torch.ones(3, device=META).index_select(0, torch.tensor([0]))


@pytest.mark.parametrize("case", CASES)
def test_no_step_mixes_devices(case, monkeypatch):
    job = prepare_job(generated(case), batch_size=4, steps=1)
    files, gpubox = job.descriptors, job.descriptors.mode == "gpubox"
    place = Placement(2, range(2), device=META if gpubox else CPU, gpubox=gpubox)
    monkeypatch.setattr(torch.Tensor, "repeat_interleave", _repeated(torch.Tensor.repeat_interleave))
    with LikeCuda() as mode:
        link = LocalLink(Server(files.server or files.fleet, place))
        client = Client(files.worker or files.fleet, job.cluster, link, gpubox=gpubox)
        prepared = PreparedProgram(job, 0, link, META)
        worker = Worker(job, client, [prepared], start_values(job, [prepared]), META)
        movements.probe(worker, prepared)
        before = worker.dense.held(prepared.trainer.dense)
        assert worker.step(prepared, prepared.batch(0)).is_meta
        _, keys = worker.evaluate(prepared, {})
        movements.in_training(worker, prepared, before, worker.dense.held(prepared.trainer.dense), keys)
        # Every row's server reads back as 1, which does not hold every key.
        monkeypatch.setattr(SparseTable, "_local_shards", lambda self, keys, servers: keys * 0)
        load_checkpoint(worker, save_checkpoint(worker, settle=True))
    assert mode.on_device
    assert all(value.is_meta for value in worker.values.values())
    if gpubox:
        assert link.server.tables[0].store.rows.is_meta


def _repeated(original):
    """Lengths that read back as ones would not add up to the ids."""

    def repeat_interleave(tensor, repeats, dim=None, *, output_size=None):
        if output_size is None or tensor.is_meta:
            return original(tensor, repeats, dim, output_size=output_size)
        assert not repeats.is_meta
        return tensor[:1].expand(output_size, -1)

    return repeat_interleave


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA device")
@pytest.mark.usefixtures("launcher")
@pytest.mark.parametrize("command", [["smoke", BASES / "async"], ["doctor"]])
def test_cuda_without_a_gpu_is_not_run(command):
    done = run_json(*command, "--device", "cuda")
    assert done.code == 2
    assert "`cuda` was asked for" in done.errors[0]["message"]


@pytest.mark.gpu
@needs_cuda
@pytest.mark.usefixtures("launcher")
@pytest.mark.parametrize("case", CASES)
def test_a_gpu_trains_as_the_cpu_does(case):
    job = generated(case)
    on_cpu, on_gpu = (
        psdesc.smoke(job, device=device, validate=False, steps=20) for device in ("cpu", "auto")
    )
    assert_trains(on_gpu, "dense-moves", "sparse-moves", "copies-follow")
    assert on_gpu.details["smoke"]["device"].startswith("cuda:")
    assert on_gpu.details["smoke"]["losses"] == pytest.approx(on_cpu.details["smoke"]["losses"], rel=1e-2)


@pytest.mark.gpu
@needs_cuda
@pytest.mark.usefixtures("launcher")
def test_the_collectives_run_on_the_gpus():
    done = run_json("doctor", "--device", "cuda")
    assert done.code == 0
    assert done.json["doctor"]["device"].startswith("cuda:")
    assert done.json["doctor"]["checks"][1]["detail"].endswith(
        "nccl" if torch.cuda.device_count() > 3 else "gloo"
    )
