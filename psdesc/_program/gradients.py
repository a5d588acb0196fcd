"""Which variables a loss gives a gradient to, from the forward ops alone."""

from collections.abc import Mapping, Sequence

from psdesc._catalog.differentiation import passes_gradient
from psdesc._program.graph import Block, Variable


def reached_by_gradient(blocks: Sequence[Block], variables: Mapping[str, Variable], loss: str) -> set[str]:
    reached = {loss}

    def walk(index: int) -> None:
        for op in reversed(blocks[index].ops):
            if not op.is_forward or reached.isdisjoint(op.output_names):
                continue
            inner = op.attrs.get("sub_block")
            if inner is not None:
                # A loop feeds its outputs back to its inputs, so go round until nothing is new.
                count = -1
                while count != len(reached):
                    count = len(reached)
                    walk(inner)
                continue
            for slot, names in op.inputs.items():
                if passes_gradient(op.type, slot):
                    reached.update(n for n in names if n in variables and not variables[n].stop_gradient)

    walk(0)
    return reached
