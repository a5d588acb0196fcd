"""Writing a `Program` op by op, for models that were never a `ProgramDesc`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from psdesc._model.graph import Op, ProgramBlock, Variable
from psdesc._model.model import Program

Slots = Mapping[str, str | Sequence[str]]


def _slots(given: Slots) -> dict[str, tuple[str, ...]]:
    return {slot: (names,) if isinstance(names, str) else tuple(names) for slot, names in given.items()}


class ProgramBuilder:
    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}
        self.blocks: list[list[Op]] = [[]]
        self.startup: list[Op] = []
        self._current = self.blocks[0]
        self._counts: Counter[str] = Counter()

    def declare(self, var: Variable) -> str:
        self.variables[var.name] = var
        return var.name

    def feed(self, name: str, shape: Sequence[int], dtype: str, *, ragged: bool = False) -> str:
        return self.declare(
            Variable(name, tuple(shape), dtype, int(ragged), stop_gradient=True, is_feed=True)
        )

    def start(self, name: str, op_type: str, **attrs: Any) -> None:
        """Add the startup op of a declared variable."""
        shape = list(self.variables[name].shape)
        self.startup.append(Op(op_type, {}, {"Out": (name,)}, {"shape": shape, "dtype": 5, **attrs}))

    def fresh_name(self, op_type: str) -> str:
        """In Paddle's style."""
        while (name := f"{op_type}_{self._counts[op_type]}.tmp_0") in self.variables:
            self._counts[op_type] += 1
        return name

    def append(self, op_type: str, inputs: Slots, outputs: Slots, **attrs: Any) -> None:
        self._current.append(Op(op_type, _slots(inputs), _slots(outputs), attrs))

    def apply(
        self, op_type: str, inputs: Slots, size: Sequence[int], out: str = "Out", /, **attrs: Any
    ) -> str:
        """Add an op with one float32 output of shape `size`, and return the output's name."""
        name = self.declare(Variable(self.fresh_name(op_type), tuple(size)))
        self.append(op_type, inputs, {out: name}, **attrs)
        return name

    def amend(self, name: str, **changes: Any) -> str:
        return self.declare(self.variables[name]._replace(**changes))

    @contextmanager
    def only_if(self, condition: str) -> Iterator[None]:
        """The ops added meanwhile go into a block that runs when `condition` holds."""
        outer, index = self._current, len(self.blocks)
        inner: list[Op] = []
        self.blocks.append(inner)
        self._current = inner
        yield
        self._current = outer
        inputs = dict.fromkeys(name for op in inner for name in op.input_names)
        outputs = dict.fromkeys(name for op in inner for name in op.output_names)
        self.append(
            "conditional_block",
            {"Cond": condition, "Input": list(inputs)},
            {"Out": list(outputs)},
            sub_block=index,
            is_scalar_condition=True,
        )

    def program(self, file: str, losses: Sequence[str], module: Any = None) -> Program:
        blocks = [
            ProgramBlock(self.variables, self.blocks[0]),
            *(ProgramBlock({}, ops, 0) for ops in self.blocks[1:]),
        ]
        started = {name: self.variables[name] for op in self.startup for name in op.output_names}
        startup = ProgramBlock(started, self.startup)
        return Program(file=file, blocks=blocks, startup=startup, losses=tuple(losses), module=module)
