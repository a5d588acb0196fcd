"""How PSLib's generator groups parameters into tables and numbers them."""

from typing import Literal, NamedTuple

from psdesc._catalog.ops import (
    DATA_NORM_SUFFIXES,
    GRADIENT_SUFFIX,
    PSLIB_LOOKUPS,
    PSLIB_LOOKUPS_WITH_SLOT_GRADIENTS,
)
from psdesc._program.graph import Op, Variable
from psdesc._program.model import Lookup, Model, Program

OTHER_BRANCH = -1
"""The tag of a branch that is not chosen by comparing with a constant."""


class SparseUse(NamedTuple):
    """One program's use of a sparse table."""

    id: int
    parameter: Variable
    slots: tuple[Lookup, ...]
    """Those with a gradient come first."""
    gradients: tuple[str, ...]


class DenseGroup(NamedTuple):
    id: int
    kind: Literal["dense", "data_norm"]
    parameters: tuple[Variable, ...]
    gradients: tuple[str, ...]
    """Sorted on their own, so they need not pair with `parameters`."""
    loss: str
    tag: int | None = None
    """For the table of a multi-task branch, the `cond_tag` that selects it."""

    @property
    def size(self) -> int:
        return sum(parameter.size for parameter in self.parameters)


class ProgramTables(NamedTuple):
    sparse: list[SparseUse]
    dense: list[DenseGroup]


def pslib_sparse_ids(model: Model) -> dict[str, int]:
    names = dict.fromkeys(name for program in model.programs for name in _distributed_tables(program))
    return {name: table_id for table_id, name in enumerate(names)}


def pslib_tables(model: Model) -> list[ProgramTables]:
    """The tables of each program."""
    sparse_ids = pslib_sparse_ids(model)
    next_id = len(sparse_ids)
    layouts = []
    for program in model.programs:
        names = _distributed_tables(program)
        dense = _dense_groups(program, set(names), next_id)
        next_id += len(dense)
        layouts.append(ProgramTables([_sparse_use(program, name, sparse_ids[name]) for name in names], dense))
    return layouts


def _distributed_tables(program: Program) -> list[str]:
    lookups = (x for x in program.lookups if x.op.type in PSLIB_LOOKUPS and x.op.attrs.get("is_distributed"))
    return list(dict.fromkeys(lookup.table for lookup in lookups))


def _sparse_use(program: Program, name: str, table_id: int) -> SparseUse:
    # Paddle collects the gradient ops once, after the program's first loss.
    reached = program.reached_by(program.losses[0])

    def has_gradient(lookup: Lookup) -> bool:
        return (
            lookup.op.type in PSLIB_LOOKUPS_WITH_SLOT_GRADIENTS
            and lookup.output in reached
            and name in reached
        )

    lookups = [lookup for lookup in program.lookups_by_table[name] if lookup.op.type in PSLIB_LOOKUPS]
    slots = tuple(sorted(lookups, key=lambda lookup: not has_gradient(lookup)))
    gradients = tuple(lookup.output + GRADIENT_SUFFIX for lookup in slots if has_gradient(lookup))
    return SparseUse(table_id, program.variables[name], slots, gradients)


def _dense_groups(program: Program, sparse: set[str], first_id: int) -> list[DenseGroup]:
    groups: list[DenseGroup] = []
    branches = _branches(program)
    # A parameter that several branches read goes to the last of them.
    owner = {name: tag for tag, names in branches.items() for name in names}
    earlier: set[str] = set()

    def add(kind: Literal["dense", "data_norm"], names: list[str], tag: int | None = None) -> None:
        prefix = "grad/" * (1 + program.losses.index(loss))
        gradients = {(prefix if name in earlier else "") + name + GRADIENT_SUFFIX for name in names}
        gradients -= {name + GRADIENT_SUFFIX for name in sparse}
        parameters = tuple(program.variables[name] for name in names if name not in sparse)
        groups.append(
            DenseGroup(first_id + len(groups), kind, parameters, tuple(sorted(gradients)), loss, tag)
        )

    for loss in program.losses:
        trained = program.parameters_of(loss)
        weights = [name for name in trained if not name.endswith(DATA_NORM_SUFFIXES)]
        if not branches:
            add("dense", weights)
        elif shared := [name for name in weights if name not in owner and name not in sparse]:
            add("dense", shared)
        for tag in branches:
            add("dense", [name for name in weights if owner.get(name) == tag], tag)
        if statistics := [name for name in trained if name.endswith(DATA_NORM_SUFFIXES)]:
            add("data_norm", statistics)
        earlier.update(trained)
    return groups


def _branches(program: Program) -> dict[int, list[str]]:
    """The parameters of each multi-task branch, by tag."""
    constants: dict[str | None, int] = {}
    compared: dict[str | None, str | None] = {}
    branches: dict[int, list[str]] = {}

    def visit(op: Op) -> None:
        inputs, condition = op.inputs.get("Input", ()), op.input("Cond") or ""
        if any(name in compared for name in inputs) and "sub_block" in op.attrs:
            for inner in program.blocks[op.attrs["sub_block"]].ops:
                if inner.type == "conditional_block":
                    visit(inner)
            return
        keyed = condition.startswith("equal")
        tag = constants.get(compared.get(condition), OTHER_BRANCH) if keyed else OTHER_BRANCH
        branches[tag] = [
            name for name in inputs if name in program.variables and program.variables[name].is_parameter
        ]

    for op in program.forward_ops:
        if (
            op.type == "fill_constant"
            and isinstance(value := op.attrs.get("value"), float)
            and abs(value) < 2**31
        ):
            constants[op.output("Out")] = int(value)
        elif op.type == "equal":
            compared[op.output("Out")] = op.input("Y")
        elif op.type == "conditional_block":
            visit(op)
    return branches
