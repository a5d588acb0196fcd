"""Blocks of ops, to functions that run them."""

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

from torch import Tensor

from psdesc._base.errors import CannotRunError, PsdescError, cannot_run
from psdesc._catalog.differentiation import takes_gradient
from psdesc._catalog.ops import LOOKUPS
from psdesc._program.graph import Needed, Op, forward_ops, reads
from psdesc._program.model import Program
from psdesc._smoke.networks.node import KERNELS, OTHER_ENGINE, Node, Scope, Step
from psdesc._smoke.networks.ops.tables import served_lookups

_FAILURES = (RuntimeError, IndexError, KeyError, ValueError, TypeError, ZeroDivisionError, AttributeError)


class OpFailedError(CannotRunError):
    """An op raised on its inputs, for which the data may be to blame."""


class Compiler:
    """Reads every attribute once, so that a step is little more than its torch calls."""

    def __init__(
        self,
        program: Program,
        needed: Needed,
        served: Collection[str] = (),
        without_gradient: Collection[Op] = (),
    ) -> None:
        self.program = program
        self.needed = needed
        self.ragged: dict[str, str] = {}
        """For each ragged variable so far, the key of its lengths in the scope."""
        self.staged = any(op.attrs.get("op_device") == "cpu" for op in needed.ops)
        self._served = served
        self._without_gradient = without_gradient

    def block(self, index: int) -> Step:
        ops = [op for op in self.program.blocks[index].ops if op in self.needed.ops]
        steps: list[tuple[Op | None, Step]] = []
        for served, group in groupby(self._lookups_together(ops), lambda item: item[0] % 2 and item[0]):
            nodes = [Node(op, self) for _, op in group]
            if served:
                # What the engine's `fetch_rows` raises is not the program's fault.
                steps.append((None, served_lookups(nodes)))
            for node in nodes:
                if not served:
                    steps.append((node.op, self._step(node)))
                if stopped := self._stopped(node.op):
                    steps.append((node.op, _detach(stopped)))

        def run(scope: Scope) -> None:
            for op, step in steps:
                try:
                    step(scope)
                except _FAILURES as error:
                    if op is None:
                        raise
                    raise self._failure(op, scope, error) from error

        return run

    def _is_served(self, op: Op) -> bool:
        return op.type in LOOKUPS and op.input("W") in self._served

    def _lookups_together(self, ops: Sequence[Op]) -> list[tuple[int, Op]]:
        """Ops by phase, each as early as it can run. The odd phases hold the served lookups."""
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
            phase += phase % 2 + self._is_served(op)
            written.update(dict.fromkeys(outputs, phase))
            read.update({name: max(phase, read.get(name, 0)) for name in inputs})
            phased.append((phase, op))
        return sorted(phased, key=lambda item: item[0])

    def _step(self, node: Node) -> Step:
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
            if isinstance(value := scope.get(name), Tensor)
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
            if isinstance(value := scope.get(name), Tensor):
                scope[name] = value.detach()

    return step
