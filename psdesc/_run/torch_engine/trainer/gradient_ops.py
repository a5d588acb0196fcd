"""What `minimize` puts between a gradient and its update: clipping, regularizers, rates and schedules."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from psdesc._core.catalog.ops import AMP_UNSCALE, BACKWARD, CLIP_SCOPE, FORWARD, LOSS, gradient_of
from psdesc._model.graph import Op, needed_for
from psdesc._model.model import Program
from psdesc._run.networks.compiler import Compiler
from psdesc._run.networks.node import DEVICE, KERNELS, SEED
from psdesc._run.networks.scope import Scope
from psdesc._run.networks.start_values import initial_values

_COPIES = ("merge_selected_rows", "get_tensor_from_selected_rows")
"""A sparse gradient is already one row for each distinct id here."""
_LOSS_SCALING = (AMP_UNSCALE, "update_loss_scaling")
"""The gradients of this engine were never scaled."""


def _clips(op: Op) -> bool:
    return CLIP_SCOPE in op.attrs.get("op_namescope", "")


class GradientOps:
    """A trainer that optimizes runs them all. Fleet leaves any other trainer only the clipping."""

    def __init__(self, program: Program, *, optimizes: bool) -> None:
        updates = program.optimizer_ops
        ops = [
            replace(
                op, type="assign" if op.type in _COPIES else op.type, attrs={**op.attrs, "op_role": FORWARD}
            )
            for op in program.blocks[0].ops
            if _clips(op) or (optimizes and op.role & ~(BACKWARD | LOSS))
            if op.type not in _LOSS_SCALING and not op.input("Param")
        ]
        self._gradients = {name: g for name, op in updates.items() if (g := op.input("Grad"))}
        self._rates = {
            name: r for name, op in updates.items() if optimizes and (r := op.input("LearningRate"))
        }
        part = Program(file=program.file, blocks=[program.blocks[0]._replace(ops=ops)], startup=None)
        needed = needed_for(part.blocks, [*self._gradients.values(), *self._rates.values()])
        self.unknown = next(
            (op.type for op in needed.ops if op.type not in KERNELS or "sub_block" in op.attrs), None
        )
        """An op that this engine cannot run. Then it runs none of them."""
        state = [
            var
            for name in sorted(needed.names - updates.keys())
            if (var := program.variables.get(name)) and var.persistable
        ]
        runs = bool(needed.ops and program.startup and not self.unknown)
        self._run = Compiler(part, needed).block(0) if runs else None
        self.start = initial_values(program, state, seed=0) if runs else {}
        """The rates and the step counters."""
        self._inputs = {name: gradient_of(name) for name in needed.names if gradient_of(name) in updates}

    @property
    def idle(self) -> bool:
        return self._run is None

    @torch.no_grad()
    def run(
        self, gradients: Mapping[str, Tensor], weights: Mapping[str, Tensor], state: dict[str, Tensor]
    ) -> tuple[dict[str, Tensor], dict[str, float]]:
        """The gradients to apply, and each parameter's rate. A sparse table is the batch's rows."""
        assert self._run
        device = next(iter(weights.values())).device
        scope = Scope({DEVICE: device, SEED: 0})
        scope.update({name: value.to(device) for name, value in state.items()})
        for name, parameter in self._inputs.items():
            value = weights.get(parameter, torch.zeros(0))
            given = value if name == parameter else gradients.get(parameter, torch.zeros_like(value))
            scope[name] = given.detach().to(device)
        self._run(scope)
        state.update({name: scope[name].cpu() for name in state})
        changed = {
            name: scope.get(self._gradients.get(name, ""), gradient).to(gradient.device)
            for name, gradient in gradients.items()
        }
        rates = {rate: float(scope[rate]) for rate in set(self._rates.values()) if rate in scope}
        return changed, {name: rates[rate] for name, rate in self._rates.items() if rate in rates}
