"""How the generators of both dialects group parameters into tables, and number them."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from psdesc._core.catalog.ops import (
    DATA_NORM_SUFFIXES,
    ONE_PS_LOOKUPS,
    PSLIB_LOOKUPS,
    PSLIB_LOOKUPS_WITH_SLOT_GRADIENTS,
    PULL_SPARSE_OPS,
    gradient_name,
)
from psdesc._core.catalog.tables import Mode
from psdesc._core.errors import InputError
from psdesc._model.graph import Op, Variable
from psdesc._model.model import Lookup, Model, Program
from psdesc._model.rules import MULTI_TASK_REFUSED


class TableGroup(NamedTuple):
    """The parameters that one table holds, in its order."""

    id: int
    kind: Literal["sparse", "dense", "data_norm"]
    parameters: tuple[Variable, ...]
    program: int
    """For a shared one-PS sparse table, the first program that uses it."""
    slots: tuple[Lookup, ...] = ()
    """PSLib: the program's lookups of a sparse table. Those with a gradient come first."""
    gradients: tuple[str, ...] = ()
    """PSLib: what is pushed. Those of a dense table are sorted on their own, and need not pair up."""
    loss: str = ""
    """PSLib: the one that trains a dense table."""
    tag: int | None = None
    """PSLib: the `cond_tag` that selects the table of a multi-task branch."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters)

    @property
    def name(self) -> str:
        """Of a sparse table's parameter."""
        return self.parameters[0].name

    @property
    def width(self) -> int:
        """Of a sparse table's rows."""
        return self.parameters[0].shape[-1]

    @property
    def size(self) -> int:
        return sum(parameter.size for parameter in self.parameters)


def remote_lookups(program: Program) -> list[Lookup]:
    """The lookups that make their parameter a sparse table."""
    return [x for x in program.lookups if x.op.type in ONE_PS_LOOKUPS and x.op.attrs.get("remote_prefetch")]


def counting_lookup(program: Program, served: Collection[str]) -> Lookup | None:
    """The lookup whose `entry` names the show and click of every push: the first on the way back."""
    return next((x for x in reversed(remote_lookups(program)) if x.table in served), None)


def one_ps_tables(model: Model, mode: Mode, heter_trainers: int = 0) -> list[TableGroup]:
    """By id. The barrier table takes the next one."""
    tables: list[TableGroup] = []
    sparse = [{lookup.table for lookup in remote_lookups(program)} for program in model.programs]
    numbered = set()
    for index, program in enumerate(model.programs):
        for name in program.trained:
            if name in sparse[index] and name not in numbered:
                numbered.add(name)
                tables.append(TableGroup(len(tables), "sparse", (program.variables[name],), index))
    # Paddle takes a program once for each of its losses.
    for index, program in [
        (i, p) for i, p in enumerate(model.programs) for _ in p.losses if mode != "gpubox"
    ]:
        dense = [program.variables[name] for name in program.trained if name not in sparse[index]]
        if mode == "heter" or heter_trainers:
            for parameter in dense:
                tables.append(TableGroup(len(tables), "dense", (parameter,), index))
            continue
        statistics = tuple(var for var in dense if var.name.endswith(DATA_NORM_SUFFIXES))
        if dense:
            weights = tuple(var for var in dense if not var.name.endswith(DATA_NORM_SUFFIXES))
            tables.append(TableGroup(len(tables), "dense", weights, index))
        if statistics:
            tables.append(TableGroup(len(tables), "data_norm", statistics, index))
    return tables


OTHER_BRANCH = -1
"""The tag of a branch that is not chosen by comparing with a constant."""
_TAG_THE_BRANCHES = (
    "Use one `case`, with conditions such as `equal(tag, full([], 3, 'int64'))` that all differ, and a "
    "default."
)


class ProgramTables(NamedTuple):
    """The PSLib tables of one program."""

    sparse: list[TableGroup]
    dense: list[TableGroup]


class _Branches(NamedTuple):
    parameters: dict[int, list[str]]
    """By tag, those that the last branch with that tag reads."""
    displaced: dict[str, int]
    """Those of a branch whose tag a later one took, with the tag."""


def pslib_tables(model: Model) -> list[ProgramTables]:
    """The tables of each program. Raises `InputError` for branches on which Paddle's generator stops."""
    # Paddle keeps only what it found for the last loss, and splits every program by it.
    branches = [_branches(program) for program in model.programs][-1]
    sparse = dict.fromkeys(name for program in model.programs for name in _distributed_tables(program))
    sparse_ids = {name: table_id for table_id, name in enumerate(sparse)}
    next_id = len(sparse_ids)
    layouts = []
    for index, program in enumerate(model.programs):
        names = _distributed_tables(program)
        dense = _dense_groups(program, index, set(names), next_id, branches)
        next_id += len(dense)
        layouts.append(
            ProgramTables([_sparse_group(program, index, name, sparse_ids[name]) for name in names], dense)
        )
    return layouts


def _distributed_tables(program: Program) -> list[str]:
    lookups = (x for x in program.lookups if x.op.type in PSLIB_LOOKUPS and x.op.attrs.get("is_distributed"))
    return list(dict.fromkeys(lookup.table for lookup in lookups))


def _sparse_group(program: Program, index: int, name: str, table_id: int) -> TableGroup:
    # Paddle collects the gradient ops once, after the program's first loss.
    reached = program.reached_by(program.losses[0])

    def has_gradient(lookup: Lookup) -> bool:
        # A pull op has one gradient op for all its slots, and that gives the table itself no gradient.
        return (
            lookup.op.type in PSLIB_LOOKUPS_WITH_SLOT_GRADIENTS
            and not reached.isdisjoint(lookup.op.output_names)
            and (name in reached or lookup.op.type in PULL_SPARSE_OPS)
        )

    lookups = [lookup for lookup in program.lookups_by_table[name] if lookup.op.type in PSLIB_LOOKUPS]
    slots = tuple(sorted(lookups, key=lambda lookup: not has_gradient(lookup)))
    gradients = tuple(gradient_name(lookup.output) for lookup in slots if has_gradient(lookup))
    return TableGroup(table_id, "sparse", (program.variables[name],), index, slots, gradients)


def _dense_groups(
    program: Program, index: int, sparse: set[str], first_id: int, branches: _Branches | None
) -> list[TableGroup]:
    groups: list[TableGroup] = []
    earlier: set[str] = set()
    sparse_gradients = {gradient_name(name) for name in sparse}

    def add(kind: Literal["dense", "data_norm"], names: list[str], tag: int | None = None) -> None:
        gradients = {
            gradient_name(name, program.losses.index(loss) if name in earlier else None) for name in names
        }
        parameters = tuple(program.variables[name] for name in names if name not in sparse)
        listed = tuple(sorted(gradients - sparse_gradients))
        groups.append(TableGroup(first_id + len(groups), kind, parameters, index, (), listed, loss, tag))

    for loss in program.losses:
        trained = program.parameters_of(loss)
        weights = [name for name in trained if not name.endswith(DATA_NORM_SUFFIXES)]
        if branches is None:
            add("dense", weights)
        else:
            by_tag = _split_by_branch(program, weights, branches, earlier)
            if shared := [name for name in by_tag.pop(None) if name not in sparse]:
                add("dense", shared)
            for tag, names in by_tag.items():
                add("dense", names, tag)
        if statistics := [name for name in trained if name.endswith(DATA_NORM_SUFFIXES)]:
            add("data_norm", statistics)
        earlier.update(trained)
    return groups


def _split_by_branch(
    program: Program, weights: list[str], branches: _Branches, earlier: set[str]
) -> dict[int | None, list[str]]:
    """By tag, with None for the weights outside every branch."""
    # A parameter that several branches read goes to the last of them.
    owner = {name: tag for tag, names in branches.parameters.items() for name in names}
    by_tag: dict[int | None, list[str]] = {tag: [] for tag in (None, *branches.parameters)}
    for name in weights:
        if name in earlier:
            message = f"Two losses train `{name}`, which Paddle cannot lay out in a job with branches."
            raise _refusal(program, name, message, "Add the losses up into one.")
        if name not in owner and name in branches.displaced:
            tag = branches.displaced[name]
            both = "have no constant as their tag" if tag == OTHER_BRANCH else f"have the tag {tag}"
            message = f"Two branches {both}, so Paddle finds no table for `{name}` and stops with a KeyError."
            raise _refusal(program, name, message, _TAG_THE_BRANCHES)
        by_tag[owner.get(name)].append(name)
    return by_tag


def _refusal(program: Program, what: Op | str, message: str, fix: str) -> InputError:
    return InputError(MULTI_TASK_REFUSED.finding(message, program.source(what), fix=fix))


def _branches(program: Program) -> _Branches | None:
    """None for a program that is not multi-task."""
    constants: dict[str | None, int] = {}
    compared: dict[str | None, str | None] = {}
    branches = _Branches({}, {})

    def tag_of(op: Op) -> int:
        condition = op.input("Cond") or ""
        if not condition.startswith("equal"):
            return OTHER_BRANCH
        if condition not in compared or compared[condition] not in constants:
            message = "This branch compares its tag with no constant, so Paddle stops with a KeyError."
            raise _refusal(program, op, message, _TAG_THE_BRANCHES)
        return constants[compared[condition]]

    def visit(op: Op) -> None:
        inputs = op.inputs.get("Input", ())
        if any(name in compared for name in inputs) and "sub_block" in op.attrs:
            for inner in program.blocks[op.attrs["sub_block"]].ops:
                if inner.type == "conditional_block" and inner.is_forward:
                    visit(inner)
            return
        tag = tag_of(op)
        branches.displaced.update(dict.fromkeys(branches.parameters.get(tag, ()), tag))
        branches.parameters[tag] = [
            name for name in inputs if name in program.variables and program.variables[name].is_parameter
        ]

    if not any(op.type == "conditional_block" for op in program.forward_ops):
        return None
    for op in program.forward_ops:
        if op.type == "fill_constant":
            value = op.attrs.get("value")
            if isinstance(value, int | float) and abs(value) < 2**31:
                constants[op.output("Out")] = int(value)
        elif op.type == "equal":
            compared[op.output("Out")] = op.input("Y")
        elif op.type == "conditional_block":
            visit(op)
    return branches
