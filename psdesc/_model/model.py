"""A model: one or more programs, with their losses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from psdesc._core.catalog.initializers import CONSTANT, INITIALIZER_ARGUMENTS, LAYER_DEFAULTS, Initializer
from psdesc._core.catalog.ops import AMP_UNSCALE, CLIP_SCOPE, COUNTER_READERS, CVM, LOOKUPS, OPTIMIZE
from psdesc._core.catalog.optimizers import Optimizer
from psdesc._core.findings import Finding, Location
from psdesc._core.schema.printer import float32
from psdesc._model.call_stacks import CALL_STACK, findable, source_line
from psdesc._model.graph import Op, ProgramBlock, Variable, forward_ops, reached_by_gradient


class Lookup(NamedTuple):
    """One use of an embedding, whether or not it becomes a sparse table."""

    op: Op
    table: str
    ids: str
    output: str


class Serialized(NamedTuple):
    """The `ProgramDesc` bytes that a program was read from."""

    main: bytes
    startup: bytes | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Program:
    """One program of a model."""

    file: str
    blocks: Sequence[ProgramBlock]
    startup: ProgramBlock | None
    losses: tuple[str, ...] = ()
    serialized: Serialized | None = None
    module: Any = None
    """For a PyTorch model, what smoke runs in place of the ops."""
    _reached: dict[str, set[str]] = field(default_factory=dict, init=False, repr=False)
    _sources: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """Of all blocks; the outermost declaration of a name wins."""
        return {name: var for block in reversed(self.blocks) for name, var in block.variables.items()}

    @cached_property
    def forward_ops(self) -> list[Op]:
        """Of block 0."""
        return [op for op in self.blocks[0].ops if op.is_forward]

    @property
    def feeds(self) -> list[Variable]:
        """In no meaningful order: see `Model.slots`."""
        return [var for var in self.blocks[0].variables.values() if var.is_feed]

    @cached_property
    def fed_variables(self) -> list[Variable]:
        """The feeds, with those that old programs leave unmarked: tensors that are read and never written."""
        ops = list(forward_ops(self.blocks))
        unwritten = {name for op in ops for name in op.input_names}.difference(
            *(op.output_names for op in ops)
        )
        return [
            var
            for var in self.blocks[0].variables.values()
            if var.is_feed or (var.name in unwritten and var.shape and var.dtype and not var.persistable)
        ]

    @cached_property
    def lookups(self) -> list[Lookup]:
        """Of block 0, in op order. Paddle's passes look at no other block."""
        return [
            Lookup(op, op.inputs["W"][0], ids, output)
            for op in self.forward_ops
            if op.type in LOOKUPS
            for ids, output in zip(op.inputs["Ids"], op.outputs["Out"], strict=False)
        ]

    @cached_property
    def lookups_by_table(self) -> dict[str, list[Lookup]]:
        grouped: dict[str, list[Lookup]] = {}
        for lookup in self.lookups:
            grouped.setdefault(lookup.table, []).append(lookup)
        return grouped

    @cached_property
    def pushes_counters(self) -> bool:
        """One `cvm` op makes fleet push the first two gradient columns of every table as show and click."""
        return any(op.type == CVM for op in self.forward_ops)

    @cached_property
    def tables_with_counters(self) -> set[str]:
        """The embeddings whose first two columns an op reads as show and click."""
        rows: set[str] = set()
        for op in reversed(self.forward_ops):
            if op.type in COUNTER_READERS:
                rows.update(op.inputs.get("X", ()))
            elif rows and not rows.isdisjoint(op.output_names):
                rows.update(op.inputs.get("X", ()), op.inputs.get("Input", ()))
        return {lookup.table for lookup in self.lookups if lookup.output in rows}

    def reached_by(self, loss: str) -> set[str]:
        """The variables that get a gradient from `loss`."""
        if loss not in self._reached:
            self._reached[loss] = reached_by_gradient(self.blocks, self.variables, loss)
        return self._reached[loss]

    def parameters_of(self, loss: str) -> list[str]:
        """The parameters that get a gradient from `loss`, in name order."""
        if len(self.losses) == 1 and self._given_a_gradient:
            return sorted(self._given_a_gradient)
        return sorted(name for name in self.reached_by(loss) if self.variables[name].is_parameter)

    @cached_property
    def _given_a_gradient(self) -> set[str]:
        ops = (op for block in self.blocks for op in block.ops if not op.is_forward)
        names = (name for op in ops for name in (op.attrs.get("op_role_var") or ())[::2])
        return {name for name in names if name in self.variables}

    @cached_property
    def optimizer_ops(self) -> dict[str, Op]:
        """The op that updates each parameter; empty before `minimize`."""
        ops = (op for op in reversed(self.blocks[0].ops) if op.role == OPTIMIZE and op.input("Param"))
        return {op.inputs["Param"][0]: op for op in ops}

    @cached_property
    def trained(self) -> list[str]:
        """The trained parameters, in the order in which the one-PS generator meets them."""
        if not self.optimizer_ops:
            return list(dict.fromkeys(name for loss in self.losses for name in self.parameters_of(loss)))
        mentions = (
            name
            for op in self.blocks[0].ops
            if op.role == OPTIMIZE and op.type != AMP_UNSCALE
            if CLIP_SCOPE not in op.attrs.get("op_namescope", "")
            for name in (op.attrs.get("op_role_var") or ())[:1]
        )
        return [name for name in dict.fromkeys(mentions) if name in self.variables]

    @cached_property
    def regularized(self) -> list[str]:
        """The parameters to whose gradient ops add a penalty."""
        ops = (op for op in self.blocks[0].ops if op.role == OPTIMIZE and not op.input("Param"))
        penalties = (op for op in ops if "regularization" in op.attrs.get("op_namescope", ""))
        return sorted({name for op in penalties for name in (op.attrs.get("op_role_var") or ())[:1]})

    @cached_property
    def startup_ops(self) -> dict[str, list[Op]]:
        """The startup ops that write each variable."""
        writers: dict[str, list[Op]] = {}
        for op in self.startup.ops if self.startup else ():
            for name in op.output_names:
                writers.setdefault(name, []).append(op)
        return writers

    def initializer(self, name: str) -> Initializer | None:
        """How `name` starts, if a server can be told. Without a startup program, Paddle's default."""
        if self.startup is None:
            return _default_initializer(self.variables[name])
        for op in self.startup_ops.get(name, ()):
            if op.type in INITIALIZER_ARGUMENTS:
                return Initializer(
                    op.type, tuple(str(op.attrs.get(a, 0)) for a in INITIALIZER_ARGUMENTS[op.type])
                )
        return None

    @cached_property
    def layer_defaults(self) -> dict[str, float]:
        """The start values other than zero of vectors, for a program without its startup program."""
        inputs = (
            (op.type, slot, names) for op in forward_ops(self.blocks) for slot, names in op.inputs.items()
        )
        return {
            name: LAYER_DEFAULTS[op, slot]
            for op, slot, names in inputs
            if (op, slot) in LAYER_DEFAULTS
            for name in names
        }

    @cached_property
    def optimizer(self) -> Optimizer | None:
        """What the optimizer ops apply. None without such ops, or without the startup program's rate."""
        rates = sorted(name for name in self.startup_ops if name.startswith("learning_rate_"))
        op = next(reversed(self.optimizer_ops.values()), None)
        if op is None or not rates:
            return None
        start = self.initializer(used if (used := op.input("LearningRate") or "") in rates else rates[0])
        if start is None or start.constant is None:
            return None
        moments = {
            key: op.attrs[key] for key in ("beta1", "beta2", "epsilon") if type(op.attrs.get(key)) is float
        }
        return Optimizer(kind=op.type, learning_rate=start.constant, **moments)

    @cached_property
    def _first_readers(self) -> dict[str, Op]:
        ops = (op for block in reversed(self.blocks) for op in reversed(block.ops))
        return {name: op for op in ops if op.is_forward for name in op.input_names}

    def source(self, what: Op | str) -> Location:
        """The model's line for an op or for a variable's first use, or else the program file."""
        ops = (
            [what]
            if isinstance(what, Op)
            else [*self.startup_ops.get(what, ()), self._first_readers.get(what)]
        )
        at = next(filter(None, (source_line(op.attrs.get(CALL_STACK, ())) for op in ops if op)), None)
        if at is None or at.file is None:
            return Location(self.file)
        if at.file not in self._sources:
            self._sources[at.file] = findable(at.file, self.file)
        return at._replace(file=self._sources[at.file])


def _default_initializer(var: Variable) -> Initializer:
    if len(var.shape) < 2 or not var.size:
        return Initializer(CONSTANT, ("0.0",))
    fans = (var.shape[0] + var.shape[1]) * math.prod(var.shape[2:])
    bound = float32(math.sqrt(6 / fans))
    return Initializer("uniform_random", ("0", str(-bound), str(bound)))


class Model(NamedTuple):
    """The programs of a job."""

    programs: tuple[Program, ...]
    slots: tuple[str, ...] = ()
    """The order of the feeds; empty where it is not known."""
    findings: tuple[Finding, ...] = ()
    """What the reader had to assume."""

    @property
    def loss_arguments(self) -> tuple[str, ...]:
        """The losses as `--loss` takes them."""
        prefix = "{}:" if len(self.programs) > 1 else ""
        return tuple(prefix.format(i) + loss for i, p in enumerate(self.programs) for loss in p.losses)
