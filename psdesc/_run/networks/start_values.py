"""The values that a program's variables, and a table's rows, start from."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from psdesc._core.catalog.initializers import CONSTANT, Initializer
from psdesc._model.graph import Variable, needed_for
from psdesc._model.model import Program
from psdesc._run.job import check_size
from psdesc._run.networks.compiler import Compiler
from psdesc._run.networks.node import CPU, DEVICE, SEED, mixed_seed
from psdesc._run.networks.ops.creation import normal_from_uniform
from psdesc._run.networks.scope import Scope


def initial_values(program: Program, variables: Sequence[Variable], seed: int) -> dict[str, Tensor]:
    """A value depends on the seed and its name, so programs that share a variable agree on it."""
    check_size(program, variables)
    scope = _run_startup(program, [var.name for var in variables], seed)
    defaults = program.layer_defaults
    values = {}
    for var in variables:
        if var.name in scope:
            values[var.name] = scope[var.name].clone()
        elif var.name in defaults:
            values[var.name] = torch.full(var.shape, defaults[var.name])
        elif var.dtype:
            values[var.name] = drawn_value(replace(program, startup=None), var, seed)
    return values


def drawn_value(program: Program, var: Variable, seed: int) -> Tensor:
    """From the initializer that the program gives `var`, without running its startup ops."""
    generator = torch.Generator().manual_seed(mixed_seed(seed, var.name))
    uniform = torch.rand([abs(size) for size in var.shape], generator=generator)
    initializer = program.initializer(var.name) or Initializer(CONSTANT, ("0",))
    return _drawn(initializer, uniform).to(getattr(torch, var.dtype))


def _run_startup(program: Program, names: Sequence[str], seed: int) -> Scope:
    scope = Scope({DEVICE: CPU, SEED: seed})
    if program.startup is not None:
        # The startup ops of optimizer state have the optimizer's role.
        ops = [replace(op, attrs={**op.attrs, "op_role": 0}) for op in program.startup.ops]
        startup = Program(file=program.file, blocks=[program.startup._replace(ops=ops)], startup=None)
        Compiler(startup, needed_for(startup.blocks, names)).block(0)(scope)
    return scope


def initial_rows(program: Program, table: str, ids: Tensor, seed: int) -> Tensor:
    var, initializer = program.variables[table], program.initializer(table)
    if table not in program.startup_ops and initializer is None:
        # A `pull_sparse` op's table exists only on the servers.
        return torch.zeros(len(ids), var.shape[-1], device=ids.device)
    if initializer is None or len(program.startup_ops.get(table, ())) > 1:
        whole = initial_values(program, [var], seed)[table]
        return whole.to(ids.device)[ids % len(whole)]
    return _drawn(initializer, (keyed_uniform(ids, var.shape[-1], mixed_seed(seed, table)) + 1) / 2)


def _drawn(initializer: Initializer, uniform: Tensor) -> Tensor:
    given = initializer.values or {}
    if initializer.op == CONSTANT:
        return torch.full_like(uniform, given.get("value", 0.0))
    if initializer.op == "uniform_random":
        return uniform * (given["max"] - given["min"]) + given["min"]
    bound = 2.0 if initializer.op == "truncated_gaussian_random" else math.inf
    return normal_from_uniform(uniform, bound) * given["std"] + given["mean"]


_MIXERS = (-4658895280553007687, -7723592293110705685)  # splitmix64's multipliers
GOLDEN = -7046029254386353131


def signed(key: int) -> int:
    return (key + 2**63) % 2**64 - 2**63


def _mix(bits: Tensor) -> Tensor:
    for shift, multiplier in zip((30, 27), _MIXERS, strict=True):
        bits = (bits ^ ((bits >> shift) & (2 ** (64 - shift) - 1))) * multiplier
    return bits


def keyed_uniform(keys: Tensor, width: int, seed: int) -> Tensor:
    """Values in (-1, 1) that depend on the key and the seed alone, so on no order of arrival or sharding."""
    columns = torch.arange(1, width + 1, device=keys.device) * GOLDEN
    bits = _mix(_mix(keys + signed(seed * GOLDEN))[:, None] + columns)
    return (((bits >> 41) & (2**23 - 1)).float() + 0.5) / 2**22 - 1
