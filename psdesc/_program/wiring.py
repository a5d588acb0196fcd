"""What each dense parameter reads, and in which order. No descriptor says, and a checkpoint depends on it."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from psdesc._catalog.ops import LOOKUPS
from psdesc._program.graph import Op, needed_for
from psdesc._program.model import Model, Program

_NUMBERED = re.compile(r".*_\d+\.[wb]_\d+")
_IN_ORDER = ("concat", "stack", "sequence_concat")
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
    order: str


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=4).hexdigest()


def wiring_of(model: Model, table_ids: Mapping[str, int]) -> dict[str, Wiring]:
    """By trained dense parameter. A sparse table goes by its id, since a new name moves no weights."""
    found: dict[str, Wiring] = {}
    # The program of a PyTorch model does not hold all of its dataflow.
    for program in (program for program in reversed(model.programs) if program.module is None):
        wiring = _wiring(program, table_ids)
        found |= {name: wiring[name] for name in program.trained if name in wiring and name not in table_ids}
    return dict(sorted(found.items()))


def _wiring(program: Program, table_ids: Mapping[str, int]) -> dict[str, Wiring]:
    variables, needed = program.variables, needed_for(program.blocks, program.losses).ops
    flows = {var.name: _source(var.name) for var in program.fed_variables}
    wiring: dict[str, Wiring] = {}
    for op in (op for op in program.forward_ops if op in needed):
        held = [n for n in op.input_names if n not in flows and n in variables and variables[n].persistable]
        slots = ("Ids",) if op.type in LOOKUPS else op.inputs if held else ("X", "Y", "Input")
        flow = _joined(op, (flows[n] for slot in slots for n in op.inputs.get(slot, ()) if n in flows))
        for name in held:
            shape = variables[name].shape
            wiring.setdefault(name, Wiring(_digest(sorted(flow.inputs)), _digest(flow.order, shape)))
        if held and op.type in LOOKUPS:
            table = table_ids.get(held[0], held[0])
            flow = _Flow(frozenset(f"{table} {x}" for x in flow.inputs), _digest(table, flow.order))
        elif matrices := [name for name in held if len(variables[name].shape) > 1]:
            flow = _source(matrices[0])
        for names in op.outputs.values():
            for index, name in enumerate(names):
                if flow.inputs and name not in held:
                    how = [op.attrs.get(attribute) for attribute in _PICKS.get(op.type, ())]
                    flows[name] = flow._replace(order=_digest(flow.order, how, index)) if how else flow
    return wiring


def _source(name: str) -> _Flow:
    return _Flow(frozenset([name]), name)


def _joined(op: Op, flows: Iterable[_Flow]) -> _Flow:
    parts = list(flows)
    orders = [part.order for part in parts]
    orders = orders if op.type in _IN_ORDER else sorted(set(orders))
    inputs = frozenset[str]().union(*(part.inputs for part in parts))
    return _Flow(inputs, orders[0] if len(orders) == 1 else _digest(orders))
