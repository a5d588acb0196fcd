"""A recorded run, written down as the program that its Paddle twin would have."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from psdesc._core.findings import Finding, Location
from psdesc._core.wording import listed
from psdesc._model import rules
from psdesc._model.builder import ProgramBuilder
from psdesc._model.graph import AUTOGRAD, BAG_BOUNDS, Variable
from psdesc._model.model import Model, Program
from psdesc._model.rules import PROGRAM_ASSUMPTION
from psdesc._model.torch_module.construction import Built, StartRule, assumed_start
from psdesc._model.torch_module.feeds import Path, find_feeds
from psdesc._model.torch_module.runnable import ExampleRun, Runnable, run_once, state_of
from psdesc._model.torch_module.tracer import Step, Value, constant_values
from psdesc._model.wiring import TORCH_CALL

_SPARSE = {"is_sparse": True, "is_distributed": True, "remote_prefetch": True}
"""As `paddle.static.nn.sparse_embedding` sets them."""


def describe(built: Built, file: str) -> Model:
    description = _Description(run_once(built, file), built)
    program = description.program(file)
    return Model(
        programs=(program,),
        slots=tuple(var.name for var in description.feeds.variables),
        findings=tuple(description.findings(program)),
    )


def _callstack(at: Location | None) -> dict[str, Any]:
    return {"op_callstack": [f'  File "{at.file}", line {at.line}, in forward']} if at and at.line else {}


class _Description:
    def __init__(self, run: ExampleRun, built: Built) -> None:
        self.run, self.built, self.graph = run, built, ProgramBuilder()
        self.own = state_of(run.module)
        self.taken: set[str] = set()
        self.names = {
            value: self._unique(name) for value, name in run.state.items() if value not in run.sparse
        }
        for value in run.sparse:
            # Paddle drops the `table_parameters` of a name with a dot.
            name = run.state[value].removesuffix(".weight").replace(".", "_")
            self.names[value] = self._unique(name)
        inputs = {
            value: self._unique(f"{name}_input" if name in self.taken else name)
            for value, name in run.inputs.items()
        }
        self.feeds = find_feeds(inputs, run.steps, self._unique)
        self.names |= inputs | self.feeds.names
        self.losses = {self._unique(_loss_name(path)): path for path in run.losses}
        self.starts: dict[str, StartRule] = {}
        self._counts: Counter[str] = Counter()

    def _unique(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def program(self, file: str) -> Program:
        self._declare_state()
        self._declare_inputs()
        for step in self.run.steps:
            if step.embedding:
                self._look_up(step)
            else:
                inputs = {
                    slot: [self._name(value) for value in values] for slot, values in step.inputs.items()
                }
                outputs = [self._declare(value, step.op) for value in step.outputs if value not in self.names]
                self.graph.append(step.op, inputs, {"Out": outputs}, **step.attrs, **_callstack(step.at))
        if updated := [self.names[value] for value in self.run.updated]:
            self.graph.append(AUTOGRAD, {}, {"Out": updated})
        for name, path in self.losses.items():
            self._end_in(name, *self.run.losses[path])
        runnable = Runnable(
            file=file,
            source=self.built.source,
            arguments=self.feeds.arguments,
            state={name: self._kept(value, self.own[name]) for value, name in self.run.state.items()},
            tables={self.names[value]: self.run.state[value] for value in self.run.sparse},
            losses=self.losses,
            _live=(self.run.module, self.run.call),
        )
        # Of several with other names, the user has to choose.
        shown = [name for name in self.losses if name == "loss" or len(self.losses) == 1]
        return self.graph.program(file, shown, runnable)

    def _kept(self, value: Value, tensor: Tensor) -> Tensor:
        if value in self.run.sparse:
            return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
        return tensor.detach() if tensor.is_meta else tensor.detach().cpu()

    def _declare_state(self) -> None:
        for value, torch_name in self.run.state.items():
            tensor, name = self.own[torch_name], self.names[value]
            is_parameter = isinstance(tensor, nn.Parameter)
            self.graph.declare(
                Variable(
                    name,
                    tuple(tensor.shape) or (1,),
                    _dtype(tensor),
                    persistable=True,
                    is_parameter=is_parameter,
                    stop_gradient=not tensor.requires_grad,
                )
            )
            if is_parameter:
                owner = self.run.module.get_submodule(torch_name.rpartition(".")[0])
                start = self.starts[name] = self.built.starts.get(tensor) or assumed_start(tensor, owner)
                self.graph.start(name, start.op, **start.attributes)

    def _declare_inputs(self) -> None:
        for var in self.feeds.variables:
            self.graph.declare(var)
        for value, argument in zip(self.run.inputs, self.feeds.arguments, strict=True):
            if value in self.feeds.names:
                continue
            name = self.graph.declare(self._variable(self.names[value], value.tensor))
            if not argument.bounds:
                self.graph.append("concat", {"X": argument.feeds}, {"Out": name}, axis=1)
            for group in self.feeds.sharing.get(value, ()):
                self.graph.append(BAG_BOUNDS, {"X": group}, {"Out": name})

    def _variable(self, name: str, tensor: Tensor) -> Variable:
        shape = tuple(tensor.shape)
        return Variable(name, (-1, *shape[1:]) if shape[:1] == (self.feeds.batch,) else shape, _dtype(tensor))

    def _fresh(self, op: str) -> str:
        self._counts[op] += 1
        return self._unique(f"{op}_{self._counts[op] - 1}.tmp_0")

    def _declare(self, value: Value, op: str) -> str:
        self.names[value] = self.graph.declare(self._variable(self._fresh(op), value.tensor))
        return self.names[value]

    def _name(self, value: Value) -> str:
        if value not in self.names:
            name = self.graph.amend(self._declare(value, "assign_value"), shape=tuple(value.tensor.shape))
            self.graph.append("assign_value", {}, {"Out": name}, values=constant_values(value.tensor))
        return self.names[value]

    def _look_up(self, step: Step) -> None:
        (weight,), (ids,), (rows,), call = step.inputs["W"], step.inputs["Ids"], step.outputs, step.embedding
        assert call
        table, at = self._name(weight), _callstack(step.at)
        feed = self.graph.variables.get(self.feeds.names.get(ids.origin, ""))
        fed = feed and len(feed.shape) == 2 and feed.dtype == "int64"
        keys = self.graph.variables[self._name(ids.origin if fed else ids)]
        if not fed:
            # A sparse table takes ids of rank 2.
            flat = Variable(self._fresh("assign"), (-1, 1), "int64")
            self.graph.append("assign", {"X": keys.name}, {"Out": self.graph.declare(flat)}, **at)
            keys = flat
        kind = "sparse_embedding" if weight in self.run.sparse else "embedding"
        inner = keys.shape[1:] if keys.shape[1] > 1 else ()
        output = Variable(self._fresh(kind), (-1, *inner, rows.tensor.shape[1]), lod_level=keys.lod_level)
        self.names[rows] = self.graph.declare(output)
        if weight in self.run.sparse:
            attrs = {**_SPARSE, "padding_idx": -1 if call.padding is None else call.padding, **at}
            self.graph.append("lookup_table", {"W": table, "Ids": keys.name}, {"Out": output.name}, **attrs)
        else:
            attrs = {"axis": 0, TORCH_CALL: f"embedding({call.padding})", **at}
            self.graph.append("gather", {"X": table, "Index": keys.name}, {"Out": output.name}, **attrs)

    def _end_in(self, name: str, loss: Value, reached: Sequence[Value]) -> None:
        """The gradient goes where autograd took it, and not back through the recorded ops."""
        stopped = self.graph.declare(Variable(self._fresh("assign"), (1,), stop_gradient=True))
        self.graph.append("assign", {"X": self._name(loss)}, {"Out": stopped})
        self.graph.declare(Variable(name, (1,)))
        inputs = {"X": stopped, "Trained": [self.names[value] for value in reached]}
        self.graph.append(AUTOGRAD, inputs, {"Out": name}, **_callstack(self.run.at))

    def findings(self, program: Program) -> Iterator[Finding]:
        trained = {name for loss in self.losses for name in program.parameters_of(loss)}
        unused = [
            name for name in self.starts if name not in trained and not program.variables[name].stop_gradient
        ]
        if unused:
            message = f"The loss does not depend on {listed(unused, most=6)}, so no table holds that."
            at = program.source(unused[0])
            yield rules.PARAMETER_UNUSED.finding(message, at if at.line else self.run.at)
        by_start: dict[StartRule, list[str]] = {}
        for table in program.lookups_by_table:
            by_start.setdefault(self.starts[table], []).append(table)
        for start, tables in by_start.items():
            basis = "as the code fills the weight" if start.seen else "going by the layer's type and values"
            fix = (
                "To choose it, fill it with `nn.init` in a `model.py:build`. Write pretrained vectors into a "
                f"checkpoint with `psdesc migrate --vectors {tables[0]}=FILE`, and load that."
            )
            yield PROGRAM_ASSUMPTION.finding(
                f"The initializer of {listed(tables)} is assumed to be {start}, {basis}. Servers draw the "
                "rows; the weight's own values are not used.",
                program.source(tables[0]),
                fix=None if start.seen else fix,
            )
        yield from dict.fromkeys(self._lost_options())

    def _lost_options(self) -> Iterator[Finding]:
        for step in self.run.steps:
            if step.embedding and step.inputs["W"][0] in self.run.sparse:
                table = self.names[step.inputs["W"][0]]
                for option in filter(step.embedding.options.get, ("max_norm", "scale_grad_by_freq")):
                    message = f"`{option}` of `{table}` is lost: servers do not apply it."
                    yield rules.OPTION_LOST.finding(
                        message, step.at or self.run.at, fix="Remove it.", table=table
                    )


def _loss_name(path: Path) -> str:
    """`loss` for a bare tensor, the key for one in a dict, and `loss_1` for the second in a tuple."""
    if path in ((), (0,)):
        return "loss"
    return "_".join(map(str, path if isinstance(path[0], str) else ("loss", *path)))


def _dtype(tensor: Tensor) -> str:
    """Servers hold float32, whatever the module computes in."""
    return "float32" if tensor.is_floating_point() else str(tensor.dtype).removeprefix("torch.")
