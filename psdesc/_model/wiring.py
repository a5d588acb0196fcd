"""What each dense parameter reads, and in which order. No descriptor says, and a checkpoint depends on it."""

import hashlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from psdesc._core.catalog.ops import LOOKUPS
from psdesc._model.graph import AUTOGRAD, Op, forward_ops, needed_for
from psdesc._model.model import Model, Program

_NUMBERED = re.compile(r".*_\d+\.[wb]_\d+")
_IN_ORDER = ("concat", "stack", "sequence_concat")
_SUMS = ("reduce_sum", "reduce_mean")
TORCH_CALL = "torch_call"
"""The attribute of a PyTorch model's op that holds the function and all its arguments but the tensors."""
_DATAFLOW = "dataflow"
_IDLE_ATTRIBUTES = (
    "op_",
    "use_mkldnn",
    "use_cudnn",
    "use_quantizer",
    "mkldnn_",
    "with_quant",
    "Scale_",
    "is_test",
    "seed",
    "fix_seed",
    "sub_block",
)
_MOST_PIECES = 10_000
_PICKS = {
    "slice": ("axes", "starts", "ends"),
    "strided_slice": ("axes", "starts", "ends", "strides"),
    "split": ("axis", "sections"),
    "unstack": ("axis",),
    "transpose2": ("axis",),
}
"""The ops that choose or reorder columns, and the attributes that say how."""
_TORCH_PICKS = (
    "getitem",
    "split",
    "chunk",
    "unbind",
    "select",
    "narrow",
    "transpose",
    "permute",
    "flip",
    "roll",
)


def is_numbered(name: str) -> bool:
    """Whether Paddle made the name up, as `fc_3.w_0`. Such a name only says how many layers came before."""
    return bool(_NUMBERED.fullmatch(name))


def settings(op: Op) -> list[tuple[str, Any]]:
    """The attributes that bear on its result."""
    return sorted(item for item in op.attrs.items() if not item[0].startswith(_IDLE_ATTRIBUTES))


class Dataflow(NamedTuple):
    """Two models with the same one compute the same from the same saved values."""

    digest: str
    tables: tuple[str, ...]
    """The sparse tables in the order of their first use, by which the digest knows them."""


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


def _digest(*parts: object, size: int = 4) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=size).hexdigest()


def wiring_of(model: Model, table_ids: Mapping[str, int]) -> dict[str, Wiring]:
    """By trained dense parameter. A sparse table goes by its id, since a new name moves no weights."""
    found: dict[str, Wiring] = {}
    for program in reversed(model.programs):
        wiring = _wiring(program, table_ids)
        found |= {name: wiring[name] for name in program.trained if name in wiring}
    return dict(sorted(found.items()))


def dataflow_of(model: Model, table_names: Collection[str]) -> Dataflow:
    """Of all that the losses are computed from. Only feeds and dense parameters count by their names."""
    tables: dict[str, int] = {}
    sparse = set(table_names)
    steps = [step for program in model.programs for step in _steps(program, sparse, tables)]
    return Dataflow(_digest(steps, size=8), tuple(tables))


def _steps(program: Program, sparse: set[str], tables: dict[str, int]) -> Iterator[object]:
    variables, needed = program.variables, needed_for(program.blocks, program.losses).ops
    known: dict[str, object] = {}

    def source(name: str) -> object:
        if name in sparse:
            return tables.setdefault(name, len(tables)), variables[name].shape[1:]
        var = variables.get(name)
        return known.get(name) or (var and (name, var.shape, var.lod_level, buffer_indexes(program, name)))

    # In PyTorch, a write through a view changes a tensor that the op does not name.
    ops = (op for op in forward_ops(program.blocks) if op in needed or program.module)
    for number, op in enumerate(ops):
        inputs = [(slot, [*map(source, names)]) for slot, names in sorted(op.inputs.items()) if names]
        shapes = [variables[name].shape for name in op.outputs.get("Out", ()) if name in variables]
        # A lookup's other attributes say where its rows are kept.
        how = op.attrs.get("padding_idx") if op.type in LOOKUPS else settings(op)
        yield op.type, how, inputs, shapes
        for slot, names in op.outputs.items():
            known.update({name: (number, slot, index) for index, name in enumerate(names)})


def buffer_indexes(program: Program, name: str) -> list[int]:
    """The values of a PyTorch module's buffer of integers, which may say in what order it reads."""
    if hasattr(program.module, "indexes"):  # a stored model
        return list(program.module.indexes.get(name, ()))
    buffer = program.module.state.get(name) if program.module else None
    if buffer is None or buffer.is_floating_point() or buffer.is_meta or not buffer.dim():
        return []
    return list(buffer.reshape(-1).tolist())


def packed_wiring(model: Model, table_names: Sequence[str]) -> tuple[str, ...]:
    """For the manifest: each parameter's name and its two digests, and then the dataflow."""
    ids = {name: table_id for table_id, name in enumerate(table_names)}
    lines = [" ".join([name, *digests]) for name, digests in wiring_of(model, ids).items()]
    digest, tables = dataflow_of(model, table_names)
    return (*lines, f"{_DATAFLOW} {','.join([digest, *(str(ids[name]) for name in tables)])}")


def unpacked_dataflow(lines: Sequence[str], table_names: Sequence[str]) -> Dataflow | None:
    names = {str(table_id): name for table_id, name in enumerate(table_names)}
    for words in map(str.split, lines):
        if len(words) == 2 and words[0] == _DATAFLOW:
            digest, *ids = words[1].split(",")
            return Dataflow(digest, tuple(names.get(table_id, "") for table_id in ids))
    return None


def unpacked_wiring(lines: Sequence[str]) -> dict[str, Wiring]:
    entries = (line.rsplit(" ", 2) for line in lines)
    return {entry[0]: Wiring(*entry[1:]) for entry in entries if len(entry) == 3}


def _wiring(program: Program, table_ids: Mapping[str, int]) -> dict[str, Wiring]:
    variables, needed = program.variables, needed_for(program.blocks, program.losses).ops
    flows = {var.name: _Flow(frozenset([var.name]), (var.name,)) for var in program.fed_variables}
    wiring: dict[str, Wiring] = {}
    for op in (op for op in program.forward_ops if op in needed and op.type != AUTOGRAD):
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
        if str(op.attrs.get(TORCH_CALL)).partition("(")[0] in _TORCH_PICKS:
            how = [op.attrs[TORCH_CALL]]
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
