"""A strict stand-in for one CUDA card, which holds real values. It proves nothing about a real one.

    python -m tests.simulated_gpu MODULE ARGUMENTS...

runs a module, such as `psdesc`, `pytest` or `tools.gpu_check`, with the stand-in as psdesc's `cuda`, in the
roles of its clusters too. A device cannot be unregistered, so it needs a process of its own.

Its tensors say `cuda_sim:0` and compute on the CPU. Like CUDA, it refuses mixed devices, `.numpy()`, a CPU
generator, products of integer matrices and use after a fork, and no copy shares memory with its source.
It has no `torch.cuda`, cuDNN, fused kernels, sparse tensors or asynchrony, and NCCL only for one rank.
It rests on torch's private interface for backends, as of 2.11 to 2.13.
"""

import os
import runpy
import sys
from collections import Counter
from functools import partial

import torch
import torch.distributed as dist
import torch.distributed.tensor  # or else each forked role would import it, at its first call on the device
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from psdesc._model.torch_module.placement import tensors_in
from psdesc._run.torch_engine import devices, run

_setup_privateuseone_for_python_backend("cuda_sim")
CPU, GPU = torch.device("cpu"), torch.device("cuda_sim", 0)
COUNTS = Counter()
"""This process's `copies` between the CPU and the card, its other `waits` for it, and all its `calls`."""

aten = torch.ops.aten
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_TAKE_CPU_SCALARS = {aten.fill_, aten.masked_fill, aten.masked_fill_, aten.index_fill, aten.index_fill_}
_WAIT = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select, aten._unique2, aten.bincount}
_FLOAT_ONLY = {aten.mm, aten.bmm, aten.addmm, aten.baddbmm, aten.mv, aten.addmv, aten.dot, aten.convolution}
_FACTORIES = "empty empty_strided arange eye linspace tril_indices triu_indices randperm _efficientzerotensor"
_KERNELS = torch.library.Library("aten", "IMPL")
_first_user = {}


class GpuTensor(torch.Tensor):
    """Its values are those of `host`, a tensor on the CPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        # A view is an inference tensor if its base is one, whatever the mode is now.
        with torch.inference_mode(host.is_inference()):
            self = torch.Tensor._make_wrapper_subclass(
                cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=GPU
            )
        self.host = host
        return self

    def __repr__(self):
        return f"GpuTensor({self.host})"

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _dispatch(op, *args, **kwargs or {})


def _on_gpu(value):
    return isinstance(value, GpuTensor)


def _mapped(function, value):
    if isinstance(value, tuple | list):
        return type(value)([_mapped(function, item) for item in value])
    return function(value)


def _misplaced(op, args, kwargs):
    """The arguments on the CPU that CUDA's kernel would not take."""
    kind = op.overloadpacket
    on_cpu = [x for x in tensors_in([*args, *kwargs.values()]) if not _on_gpu(x)]
    if not on_cpu:
        return []
    if kind in _INDEXING and _on_gpu(args[0]):
        return [x for x in on_cpu if x.dim() and not any(x is index for index in args[1])]
    if torch.Tag.pointwise in op.tags or kind in _TAKE_CPU_SCALARS:
        return [x for x in on_cpu if x.dim() or (x is args[0] and op._schema.is_mutable)]
    return [] if kind is aten._pack_padded_sequence else on_cpu


def _refuse_as_cuda_does(op, args, kwargs):
    kind = op.overloadpacket
    if _misplaced(op, args, kwargs):
        raise RuntimeError(f"{op} mixes devices.")
    if kind is aten._pack_padded_sequence and _on_gpu(args[1]):
        raise RuntimeError("The lengths of a packed sequence must be on the CPU.")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{op} got a generator of the CPU.")
    if kind in _FLOAT_ONLY and not args[0].is_floating_point():
        raise NotImplementedError(f"{op} has no kernel for {args[0].dtype}.")


def _count_waits(op, args, kwargs):
    kind = op.overloadpacket
    if kind in _WAIT or (kind is aten.repeat_interleave and kwargs.get("output_size") is None):
        COUNTS["waits"] += 1
    for index in args[1] if kind in _INDEXING else ():
        if index is not None and (not _on_gpu(index) or index.dtype == torch.bool):
            COUNTS["waits"] += 1


def _dispatch(op, *args, **kwargs):
    if _first_user.setdefault("pid", os.getpid()) != os.getpid():
        raise RuntimeError("The GPU was used before this process was forked.")
    if op.has_kernel_for_dispatch_key("CompositeImplicitAutograd"):  # these arrive only in inference mode
        return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
    COUNTS["calls"] += 1
    kind, stays = op.overloadpacket, (kwargs.get("device") or GPU).type == GPU.type
    if (kind is aten.copy_ and _on_gpu(args[0]) != _on_gpu(args[1])) or (kind is aten._to_copy and not stays):
        COUNTS["copies"] += 1
    else:
        _refuse_as_cuda_does(op, args, kwargs)
        _count_waits(op, args, kwargs)

    def unwrap(value):
        if _on_gpu(value):
            return value.host
        return CPU if isinstance(value, torch.device) and stays else value

    def wrap(value):
        return GpuTensor(value) if isinstance(value, torch.Tensor) and stays else value

    with torch._C.DisableTorchFunction(), torch.no_grad():
        result = op(*_mapped(unwrap, args), **{name: _mapped(unwrap, x) for name, x in kwargs.items()})
        if kind is aten._pack_padded_sequence:
            return wrap(result[0]), result[1]
        alias = op._schema.returns and op._schema.returns[0].alias_info
        if not (alias and alias.is_write):
            return _mapped(wrap, result)
        written = kwargs.get("out", args[0])
        if _on_gpu(written) and (written.shape, written.stride()) != (result.shape, result.stride()):
            with torch._C._DisableTorchDispatch():
                written.data = GpuTensor(result)
        return written


def _register_kernels():
    """For the calls that no `GpuTensor` takes part in yet."""
    _KERNELS.impl(aten.copy_.default, partial(_dispatch, aten.copy_.default), "PrivateUse1")
    for packet in (getattr(aten, name) for name in _FACTORIES.split()):
        for op in (getattr(packet, name) for name in packet.overloads()):
            if not op._overloadname.endswith(("out", "names")):
                _KERNELS.impl(op, partial(_dispatch, op), "PrivateUse1")


def _simulate_nccl():
    new_group, all_reduce, nccl = dist.new_group, dist.all_reduce, object()

    def group_of(ranks, backend):
        if backend != "nccl":
            return new_group(ranks, backend=backend)
        assert len(ranks) == 1, "NCCL takes no two ranks on one card"
        return nccl

    def reduce(tensor, group=None):
        if group is nccl:
            assert tensor.device == GPU and tensor.is_contiguous(), "NCCL takes contiguous tensors on a GPU"
        else:
            all_reduce(tensor, group=group)

    dist.is_nccl_available, dist.new_group, dist.all_reduce = lambda: True, group_of, reduce


def _occupy(device):
    if device != GPU:
        return None
    devices.compute_repeatably()
    return devices.Gpu(device, "the simulated card")


def _install():
    """Before the modules that import these functions by name."""
    torch.autograd.set_multithreading_enabled(False)
    _register_kernels()
    _simulate_nccl()
    devices.choose_device = lambda asked, rank: CPU if asked == "cpu" else GPU
    devices.occupy = _occupy
    python_command = run.python_command
    run.python_command = lambda python, _, path: python_command(python, "tests.simulated_gpu", path)


def main():
    """The entry of a cluster's launcher."""
    _install()
    from psdesc._run.torch_engine import main as engine

    engine.main()


if __name__ == "__main__":
    sys.modules["tests.simulated_gpu"] = sys.modules[__name__]
    _install()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
