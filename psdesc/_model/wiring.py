"""What each dense parameter reads, and in which order. No descriptor says, and a checkpoint depends on it."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from psdesc._core.catalog.ops import LOOKUPS
from psdesc._model.graph import Op, needed_for
from psdesc._model.model import Model, Program

_NUMBERED = re.compile(r".*_\d+\.[wb]_\d+")
_IN_ORDER = ("concat", "stack", "sequence_concat")
_SUMS = ("reduce_sum", "reduce_mean")
_MOST_PIECES = 10_000
_PICKS = {
    "slice": ("axes", "starts", "ends"),
    "strided_slice": ("axes", "starts", "ends", "strides"),
    "split": ("axis", "sections"),
    "unstack": ("axis",),
    "transpose2": ("axis",),
}
"""The ops that choose or reorder columns, and the attributes that say how."""


def is_numbered(name: str) -> bool:
    """Whether Paddle made the name up, as `fc_3.w_0`. Such a name only says how many layers came before."""
    return bool(_NUMBERED.fullmatch(name))


class Wiring(NamedTuple):
    """Of one parameter. Each part is a digest."""

    inputs: str
    """The feeds, embeddings and layers that it reads, in any order."""
    arrangement: str
    """Their order, and the parameter's shape."""


class _Flow(NamedTuple):
    inputs: frozenset[str]
    order: tuple[str, ...]
    """Its pieces, from the first column to the last."""


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=4).hexdigest()


def wiring_of(model: Model, table_ids: Mapping[str, int]) -> dict[str, Wiring]:
    """By trained dense parameter. A sparse table goes by its id, since a new name moves no weights."""
    found: dict[str, Wiring] = {}
    # The program of a PyTorch model does not hold all of its dataflow.
    for program in (program for program in reversed(model.programs) if program.module is None):
        wiring = _wiring(program, table_ids)
        found |= {name: wiring[name] for name in program.trained if name in wiring}
    return dict(sorted(found.items()))


def packed_wiring(model: Model, table_names: Sequence[str]) -> tuple[str, ...]:
    """For the manifest: each parameter's name and its two digests."""
    wiring = wiring_of(model, {name: table_id for table_id, name in enumerate(table_names)})
    return tuple(" ".join([name, *digests]) for name, digests in wiring.items())


def unpacked_wiring(lines: Sequence[str]) -> dict[str, Wiring]:
    entries = (line.rsplit(" ", 2) for line in lines)
    return {entry[0]: Wiring(*entry[1:]) for entry in entries if len(entry) == 3}


def scrambled(before: Mapping[str, Wiring], after: Mapping[str, Wiring]) -> list[str]:
    """The parameters that read the old model's inputs, but not as they did."""
    known = {wiring.inputs for wiring in before.values()}
    return [
        name
        for name, wiring in after.items()
        if before.get(name, wiring) != wiring and wiring.inputs in known
    ]


def _wiring(program: Program, table_ids: Mapping[str, int]) -> dict[str, Wiring]:
    variables, needed = program.variables, needed_for(program.blocks, program.losses).ops
    flows = {var.name: _Flow(frozenset([var.name]), (var.name,)) for var in program.fed_variables}
    wiring: dict[str, Wiring] = {}
    for op in (op for op in program.forward_ops if op in needed):
        held = [n for n in op.input_names if n not in flows and n in variables and variables[n].persistable]
        slots = ("Ids",) if op.type in LOOKUPS else op.inputs if held else ("X", "Y", "Input")
        flow = _joined(op, [flows[n] for slot in slots for n in op.inputs.get(slot, ()) if n in flows])
        for var in (variables[name] for name in held if name not in wiring and name not in table_ids):
            order = flow.order if var.size > 1 and op.type not in LOOKUPS else ()
            wiring[var.name] = Wiring(_digest(sorted(flow.inputs)), _digest(order, var.shape))
        if held and op.type in LOOKUPS:
            table = table_ids.get(held[0], held[0])
            flow = _Flow(
                frozenset(f"{table} {x}" for x in flow.inputs), tuple(f"{table} {x}" for x in flow.order)
            )
        elif matrices := [name for name in held if len(variables[name].shape) > 1]:
            flow = _Flow(frozenset(matrices[:1]), (matrices[0],))
        elif op.type in _SUMS and (summed := variables.get(op.input("X") or "")):
            sizes = [
                summed.shape[axis] for axis in op.attrs.get("dim") or () if abs(axis) < len(summed.shape)
            ]
            flow = flow._replace(order=tuple(sorted(flow.order))) if len(flow.order) in sizes else flow
        how = [op.attrs.get(attribute) for attribute in _PICKS.get(op.type, ())]
        for names in op.outputs.values() if flow.inputs else ():
            for index, name in enumerate(names):
                if name not in held:
                    flows[name] = flow._replace(order=(_digest(flow.order, how, index),)) if how else flow
    return wiring


def _joined(op: Op, flows: list[_Flow]) -> _Flow:
    if len(flows) == 1:
        return flows[0]
    inputs = frozenset[str]().union(*(flow.inputs for flow in flows))
    if op.type in _IN_ORDER:
        order = tuple(piece for flow in flows for piece in flow.order)
        # A model that concatenates its own results again and again would double this each time.
        return _Flow(inputs, order if len(order) <= _MOST_PIECES else (_digest(order),))
    orders = sorted({flow.order for flow in flows})
    return _Flow(inputs, orders[0] if len(orders) == 1 else (_digest(orders),))
