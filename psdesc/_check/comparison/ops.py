"""Which op of the old program is which of the new one, and how they differ.

The names of intermediate results and of dense parameters only count what came before, so they mean nothing.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from psdesc._core.catalog.ops import LOOKUPS
from psdesc._core.schema.printer import shortest_float32
from psdesc._core.wording import listed
from psdesc._model.graph import AUTOGRAD, Op, forward_ops, needed_for
from psdesc._model.model import Program
from psdesc._model.wiring import is_numbered, settings

_VALUE_CHARACTERS = 80


class _Result(NamedTuple):
    """One output of an op."""

    step: "_Step"
    output: tuple[str, int]


@dataclass(eq=False)
class _Step:
    """An op in its place in the graph."""

    op: Op
    settings: dict[str, Any]
    inputs: dict[str, list[_Result | str]]
    """By slot. A text describes a feed or a parameter."""
    kind: str
    """Its type and settings."""
    value: int
    """The same number for steps that compute the same from the same feeds."""
    feeds: frozenset[str]
    depth: int
    """The most ops between it and a feed."""
    height: int = 0
    """The most ops between it and an end of the graph."""
    readers: list["_Step"] = field(default_factory=list)
    trains: bool = False
    """A loss depends on it."""


class OpChange(NamedTuple):
    what: str
    op: Op | None
    """Of the new program: the one that changed, or that read a removed one."""
    trains: bool
    """A loss depends on it."""
    compares: tuple[Op, ...]
    """The ops concerned, of both programs."""


def _settings(op: Op, program: Program) -> dict[str, Any]:
    # A lookup's other attributes say where its rows are kept, which the descriptors show.
    found = {"padding_idx": op.attrs.get("padding_idx")} if op.type in LOOKUPS else dict(settings(op))
    results = (program.variables.get(name) for name in op.outputs.get("Out", ()))
    if any(var and var.stop_gradient and not var.persistable for var in results):
        found["stop_gradient"] = True
    return found


def _steps(program: Program, names: Mapping[str, str], values: dict[Hashable, int]) -> list[_Step]:
    """`names` gives the new names of embeddings. `values` numbers what is computed, in both programs."""
    fed, needed = {var.name for var in program.fed_variables}, needed_for(program.blocks, program.losses).ops
    results: dict[str, _Result] = {}

    def source(name: str) -> _Result | str:
        if name in results:
            return results[name]
        if name in fed:
            var = program.variables[name]
            return f"`{name}` ({'sequences of ' if var.lod_level else ''}{var.dtype} {list(var.shape)})"
        name = names.get(name, name) if name in program.lookups_by_table else ""
        return f"`{name}`" if name and not is_numbered(name) else "a parameter"

    steps = []
    for op in forward_ops(program.blocks):
        # The inputs of a branch only repeat what its ops read.
        slots = [slot for slot in op.inputs if "Cond" in slot or op.attrs.get("sub_block") is None]
        inputs = {slot: list(map(source, op.inputs[slot])) for slot in sorted(slots) if op.inputs[slot]}
        earlier = {each.step for given in inputs.values() for each in given if isinstance(each, _Result)}
        own = _settings(op, program)
        kind = repr((op.type, own))
        key = (kind, *((slot, *map(_value_of, given)) for slot, given in inputs.items()))
        feeds = frozenset(fed.intersection(op.input_names)).union(*(step.feeds for step in earlier))
        depth = 1 + max((step.depth for step in earlier), default=0)
        step = _Step(op, own, inputs, kind, values.setdefault(key, len(values)), feeds, depth)
        # In PyTorch, a write through a view changes a tensor that the op does not name.
        step.trains = op in needed or program.module is not None
        for each in earlier:
            each.readers.append(step)
        for slot, written in op.outputs.items():
            results.update({name: _Result(step, (slot, index)) for index, name in enumerate(written)})
        steps.append(step)
    for step in reversed(steps):
        step.height = 1 + max(
            (reader.height for reader in step.readers if reader.trains == step.trains), default=0
        )
    # Some of Paddle's layers leave a constant behind that nothing reads.
    return [step for step in steps if step.op.type != AUTOGRAD and (step.inputs or step.readers)]


def _value_of(source: _Result | str) -> Hashable:
    return source if isinstance(source, str) else (source.step.value, source.output)


_EVIDENCE: Sequence[Callable[[_Step], Hashable]] = (
    lambda step: step.value,
    lambda step: (step.kind, step.feeds, step.depth, step.height),
    lambda step: (step.op.type, step.feeds, step.depth, step.height),
    lambda step: (step.feeds, step.depth, step.height),
    lambda step: (step.kind, step.feeds, step.depth),
    lambda step: (step.kind, step.feeds, step.height),
    lambda step: (step.kind, step.height),
    lambda step: (step.kind, step.feeds),
    lambda step: (step.op.type, step.feeds, step.depth),
    lambda step: (step.op.type, step.height),
    lambda step: step.kind,
    lambda step: (step.feeds, step.depth),
    lambda step: (step.op.type, step.feeds),
)
"""Each pass pairs what is left by weaker evidence than the pass before."""


def _partners(old: Sequence[_Step], new: Sequence[_Step]) -> dict[_Step, _Step]:
    """By new step, the old one."""
    partners: dict[_Step, _Step] = {}
    for evidence in _EVIDENCE:
        taken = set(partners.values())
        waiting: defaultdict[Hashable, deque[_Step]] = defaultdict(deque)
        for step in (step for step in old if step not in taken):
            waiting[step.trains, evidence(step)].append(step)
        for step in (step for step in new if step not in partners):
            if queue := waiting.get((step.trains, evidence(step))):
                partners[step] = queue.popleft()
    return partners


def op_changes(old: Program, new: Program, renames: Mapping[str, str]) -> Iterator[OpChange]:
    """The causes, without the ops that only compute on from a changed one."""
    values: dict[Hashable, int] = {}
    before, after = _steps(old, renames, values), _steps(new, {}, values)
    partners = _partners(before, after)
    heirs = {was: now for now, was in partners.items()}
    for now in (step for step in after if step in partners and step.value != partners[step].value):
        was = partners[now]
        if what := _other_kind(was, now) or _other_inputs(was, now, partners, heirs):
            yield OpChange(what, now.op, now.trains, (was.op, now.op))
    for trains in (True, False):
        if added := [step.op for step in after if step not in partners and step.trains == trains]:
            yield OpChange(f"the model gains {_types(added)}", added[0], trains, tuple(added))
        if gone := [step for step in before if step not in heirs and step.trains == trains]:
            reader = next((heirs[each].op for step in gone for each in step.readers if each in heirs), None)
            ops = tuple(step.op for step in gone)
            yield OpChange(f"the model loses {_types(ops)}", reader, trains, ops)


def _types(ops: Sequence[Op]) -> str:
    types = listed(dict.fromkeys(op.type for op in ops))
    return f"the op {types}" if len(ops) == 1 else f"{len(ops):,} ops: {types}"


def _other_kind(old: _Step, new: _Step) -> str | None:
    if old.op.type != new.op.type:
        return f"the op `{old.op.type}` becomes `{new.op.type}`"
    return other_settings(old.settings, new.settings, f"the op `{new.op.type}`")


def other_settings(old: Mapping[str, Any], new: Mapping[str, Any], subject: str) -> str | None:
    """A clause such as "in the op `scale`, `bias` 0 -> 1"; None if they are equal."""
    names = [name for name in sorted({*old, *new}) if repr(old.get(name)) != repr(new.get(name))]
    changes = ", ".join(f"`{name}` {_shown(old.get(name))} -> {_shown(new.get(name))}" for name in names)
    return f"in {subject}, {changes}" if names else None


def _shown(value: object) -> str:
    if value is None:
        return "not set"
    text = str(shortest_float32(value) if isinstance(value, float) else value)
    return text if len(text) <= _VALUE_CHARACTERS else f"{text[:_VALUE_CHARACTERS]}..."


def _other_inputs(
    old: _Step, new: _Step, partners: Mapping[_Step, _Step], heirs: Mapping[_Step, _Step]
) -> str | None:
    """An input from an added or a removed op is reported with that op."""

    def in_old_terms(source: _Result | str) -> Hashable:
        if isinstance(source, str):
            return source
        return (partners[source.step].value, source.output) if source.step in partners else None

    for slot in sorted({*old.inputs, *new.inputs}):
        had = [
            _value_of(x) if isinstance(x, str) or x.step in heirs else None for x in old.inputs.get(slot, ())
        ]
        has = list(map(in_old_terms, new.inputs.get(slot, ())))
        shared = (set(had) & set(has)) - {None}
        if list(dict.fromkeys(x for x in had if x in shared)) != list(
            dict.fromkeys(x for x in has if x in shared)
        ):
            return f"the op `{new.op.type}` reads its inputs in another order"
        if had != has and None not in (*had, *has):
            gone, come = ([x for x in each if isinstance(x, str) and x not in shared] for each in (had, has))
            inputs = f"{come[0]} in place of {gone[0]}" if gone and come else "other inputs"
            return f"the op `{new.op.type}` reads {inputs}"
    return None
