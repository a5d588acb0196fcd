"""How the one-PS generator groups parameters into tables and numbers them."""

from typing import Literal, NamedTuple

from psdesc._catalog.classes import Mode
from psdesc._catalog.ops import DATA_NORM_SUFFIXES, ONE_PS_LOOKUPS
from psdesc._program.graph import Variable
from psdesc._program.model import Lookup, Model, Program


class TableGroup(NamedTuple):
    """The parameters that one table holds, in its order."""

    id: int
    kind: Literal["sparse", "dense", "data_norm"]
    parameters: tuple[Variable, ...]
    program: int
    """For a shared sparse table, the first program that uses it."""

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


def one_ps_tables(model: Model, mode: Mode = "async") -> list[TableGroup]:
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
        if mode == "heter":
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
