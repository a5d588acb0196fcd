"""Blocks of ops, to functions that run them."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import groupby
from operator import itemgetter
from types import MappingProxyType

from torch import Tensor

from psdesc._core.catalog.differentiation import takes_gradient
from psdesc._core.catalog.ops import LOOKUPS
from psdesc._core.errors import CannotRunError, PsdescError, cannot_run
from psdesc._model.graph import Needed, Op, forward_ops, reads
from psdesc._model.model import Program
from psdesc._run.networks.node import JOINTS, KERNELS, OTHER_ENGINE, OpGraph, OpNode, Step
from psdesc._run.networks.ops.tables import served_lookups
from psdesc._run.networks.scope import Scope

_FAILURES = (RuntimeError, IndexError, KeyError, ValueError, TypeError, ZeroDivisionError, AttributeError)


class OpFailedError(CannotRunError):
    """An op raised on its inputs, for which the data may be to blame."""


class Compiler:
    """Reads every attribute once, so that a step is little more than its torch calls."""

    def __init__(
        self,
        program: Program,
        needed: Needed,
        served: Mapping[str, str] = MappingProxyType({}),
        without_gradient: Collection[Op] = (),
        *,
        training: bool = True,
    ) -> None:
        self.program = program
        self.needed = needed
        staged = any(op.attrs.get("op_device") == "cpu" for op in needed.ops)
        self.graph = OpGraph(program, needed, staged, ragged={}, training=training)
        self._served = served
        self._without_gradient = without_gradient

    def block(self, index: int) -> Step:
        ops = [op for op in self.program.blocks[index].ops if op in self.needed.ops]
        steps: list[tuple[Op | None, Step]] = []
        for _, phase in groupby(self._in_phases(ops), itemgetter(0)):
            nodes = [OpNode(op, self.graph, set(filter(self.may_stack, op.output_names))) for _, op in phase]
            if served := [node for node in nodes if self._is_served(node.op)]:
                # What the engine's `fetch_rows` raises is not the program's fault.
                steps.append((None, served_lookups(served, self._served)))
            joints: dict[Hashable, list[tuple[OpNode, Step]]] = {}
            for node in nodes:
                stopped = self._stopped(node.op)
                if not self._is_served(node.op):
                    step = self._step(node)
                    if not stopped and (kind := self._joint_kind(node)):
                        joints.setdefault(kind, []).append((node, step))
                    else:
                        steps.append((node.op, step))
                if stopped:
                    steps.append((node.op, _detach(stopped)))
            steps += [self._joint(members) for members in joints.values()]

        return partial(self._run, steps)

    def _run(self, steps: Sequence[tuple[Op | None, Step]], scope: Scope) -> None:
        for op, step in steps:
            try:
                step(scope)
            except _FAILURES as error:
                if op is None:
                    raise
                raise self._failure(op, scope, error) from error

    def _is_served(self, op: Op) -> bool:
        return op.type in LOOKUPS and op.input("W") in self._served

    @cached_property
    def _with_gradient(self) -> set[str]:
        return set().union(*map(self.program.reached_by, self.program.losses))

    def may_stack(self, output: str) -> bool:
        """A variable without a gradient stays apart: in a stack, it would pass back one of zeros."""
        return not self.graph.staged and output in self._with_gradient

    def _may_join(self, op: Op) -> bool:
        return op.type in JOINTS and any(map(self.may_stack, op.output_names))

    def _joint_kind(self, node: OpNode) -> Hashable:
        kind = JOINTS[node.op.type].kind(node) if self._may_join(node.op) else None
        return kind and (node.op.type, kind)

    def _joint(self, members: Sequence[tuple[OpNode, Step]]) -> tuple[Op, Step]:
        """`members` are ops of one kind, each with the step that runs it alone."""
        first, alone = members[0]
        if len(members) == 1:
            return first.op, alone
        together = JOINTS[first.op.type].kernel([node for node, _ in members])

        def step(scope: Scope) -> None:
            try:
                together(scope)
            except _FAILURES:
                # To name the op at fault.
                self._run([(node.op, own) for node, own in members], scope)

        return first.op, step

    def _in_phases(self, ops: Sequence[Op]) -> list[tuple[int, Op]]:
        """Ops by phase, each as early as it can run. Odd phases hold those that may run together."""
        written: dict[str, int] = {}
        read: dict[str, int] = {}
        phased = []
        for op in ops:
            inner = op.attrs.get("sub_block")
            whole = [op, *(forward_ops(self.program.blocks, inner) if inner is not None else ())]
            inputs = [name for part in whole for name in reads(part)]
            outputs = [name for part in whole for name in part.output_names]
            after = [written.get(name, 0) for name in inputs + outputs] + [read.get(n, 0) for n in outputs]
            phase = max(after, default=0)
            phase += phase % 2
            if self._is_served(op) or self._may_join(op):
                phase += 1
            written.update(dict.fromkeys(outputs, phase))
            read.update({name: max(phase, read.get(name, 0)) for name in inputs})
            phased.append((phase, op))
        return sorted(phased, key=itemgetter(0))

    def _step(self, node: OpNode) -> Step:
        op = node.op
        if op.type not in KERNELS:
            raise node.unsupported()
        if "sub_block" not in op.attrs and (table := next((n for n in reads(op) if n in self._served), None)):
            message = (
                f"The `{op.type}` operator reads the whole of `{table}`, a sparse table of which a trainer "
                "gets only the rows that it looks up."
            )
            raise cannot_run(
                message, self.program.source(op), fix="Give this operator a parameter of its own."
            )
        try:
            if "sub_block" in op.attrs:
                node.body = self.block(op.attrs["sub_block"])
            return KERNELS[op.type](node)
        except _FAILURES as error:
            message = (
                f"The `{op.type}` operator lacks an input or attribute, or has a malformed one: {error}."
            )
            raise cannot_run(message, self.program.source(op), fix=OTHER_ENGINE) from error

    def _stopped(self, op: Op) -> list[str]:
        """The outputs from which no gradient flows back."""
        variables = self.program.variables
        frozen_table = self._is_served(op) and variables[op.inputs["W"][0]].stop_gradient
        stopped = frozen_table or op in self._without_gradient
        return [
            name
            for slot, names in op.outputs.items()
            for name in names
            if name in self.needed.names
            and (var := variables.get(name))
            and "float" in var.dtype
            and (var.stop_gradient or stopped or not takes_gradient(op.type, slot))
        ]

    def _failure(self, op: Op, scope: Scope, error: Exception) -> PsdescError:
        if isinstance(error, KeyError):
            cause = f"nothing has written `{error.args[0]}`"
        else:
            cause = str(error).partition("\n")[0].rstrip(".")
        shapes = [
            f"`{name}` {list(value.shape)}"
            for name in list(op.input_names)[:6]
            if isinstance(value := scope.find(name), Tensor)
        ]
        inputs = f" Its inputs: {', '.join(shapes)}." if shapes else ""
        failure = cannot_run(
            f"The `{op.type}` operator failed: {cause}.{inputs}",
            self.program.source(op),
            fix="Give `--data` with samples that suit the model, or use `--engine paddle`.",
        )
        return OpFailedError(*failure.findings)


def _detach(names: Iterable[str]) -> Step:
    def step(scope: Scope) -> None:
        for name in names:
            if isinstance(value := scope.find(name), Tensor):
                scope[name] = value.detach()

    return step
