"""A model as the text that a baseline holds: one line of JSON for each variable and each op.

The text has no source lines, paths or logins, so it changes only when the model does. A Paddle model comes
back whole. Of a PyTorch model only the traced calls come back, which can be compared but not run.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from psdesc._core.errors import InputError
from psdesc._core.findings import Location
from psdesc._core.logins import masked
from psdesc._core.rules import UNREADABLE_FILE
from psdesc._core.schema.messages import Message, message_class, new_message
from psdesc._model.call_stacks import CALL_STACK
from psdesc._model.graph import Op, ProgramBlock
from psdesc._model.model import Model, Program
from psdesc._model.program_desc import read_program
from psdesc._model.saved import mark_losses
from psdesc._model.stored_ops import (
    Entry,
    add_variable,
    attribute_bytes,
    attribute_entry,
    op_entry,
    plain,
    slots_of,
    variable_entry,
    variable_of,
)
from psdesc._model.wiring import buffer_indexes

MODEL_FILE = "model.jsonl"
FORMAT_VERSION = 1
_MEND = "Restore it from version control, or write the folder again."
_json = json.JSONEncoder(ensure_ascii=False).encode


@dataclass(frozen=True, eq=False, repr=False)
class StoredModel:
    """The text of a `model.jsonl`. It is parsed only when `model` is asked for."""

    text: str
    file: str = MODEL_FILE
    """The name that findings show."""

    @cached_property
    def model(self) -> Model:
        """Each op's source is its line in the text. Raises `InputError` for a damaged text."""
        return _Reader(self.file).read(self.text)


@dataclass(frozen=True)
class TracedModule:
    """Stands for the PyTorch module of a stored model, whose code and values are not there."""

    indexes: Mapping[str, list[int]]
    """See `buffer_indexes`."""
    state: Mapping[str, Any] = field(default_factory=dict)
    arguments: Sequence[Any] = ()


def can_run(model: Model) -> bool:
    return not isinstance(model.programs[0].module, TracedModule)


def stored(model: Model) -> StoredModel:
    framework = "paddle" if model.programs[0].serialized else "torch"
    lines = [_json({"format_version": FORMAT_VERSION, "framework": framework, "slots": model.slots})]
    for index, program in enumerate(model.programs):
        lines.append(_json({"program": index, "losses": program.losses}))
        lines += _paddle_lines(program) if program.serialized else _torch_lines(program)
    return StoredModel("\n".join(lines) + "\n")


def _paddle_lines(program: Program) -> Iterator[str]:
    assert program.serialized
    parts = {"main": program.blocks, "startup": [program.startup] if program.startup else []}
    printed: dict[bytes, str] = {}
    for (part, blocks), data in zip(parts.items(), program.serialized, strict=True):
        if data is None:
            continue
        desc = message_class("program").FromString(data)
        if part == "main":
            mark_losses(desc, program)  # as an export does, which is the same model
        used = {op.type for block in blocks for op in block.ops}
        versions = {p.op_name: p.op_version.version for p in desc.op_version_map.pair if p.op_name in used}
        yield _json({"part": part, "op_versions": dict(sorted(versions.items()))})
        for index, (block, saved) in enumerate(zip(blocks, desc.blocks, strict=False)):
            links = {"parent": saved.parent_idx, "gradient_of": saved.forward_block_idx}
            yield _json({"block": index} | {key: value for key, value in links.items() if value >= 0})
            kinds = {var.name: var.type for var in saved.vars}
            yield from (_json(variable_entry(block.variables[name], kinds[name])) for name in sorted(kinds))
            for op, saved_op in zip(block.ops, saved.ops, strict=True):
                # The ops of a large model have few different sets of attributes.
                del saved_op.inputs[:], saved_op.outputs[:]
                if (key := saved_op.SerializeToString()) not in printed:
                    printed[key] = _json(attribute_entry(saved_op))
                yield f'{_json(op_entry(op))[:-1]}, "attrs": {printed[key]}}}'


def _torch_lines(program: Program) -> Iterator[str]:
    for part, block in (("main", program.blocks[0]), ("startup", program.startup)):
        if block is None:
            continue
        yield from (_json({"part": part}), _json({"block": 0}))
        for name, var in block.variables.items():
            indexes = buffer_indexes(program, name)
            yield _json(variable_entry(var, None) | ({"values": indexes} if indexes else {}))
        for op in block.ops:
            attrs = {key: masked("", plain(op.attrs[key])) for key in sorted(op.attrs) if key != CALL_STACK}
            yield _json(op_entry(op) | {"attrs": attrs})


class _TorchPart:
    """A main or a startup program, as its lines arrive."""

    def __init__(self, _: Entry) -> None:
        self.variables: dict[str, Any] = {}
        self.ops: list[Op] = []
        self.indexes: dict[str, list[int]] = {}

    def add(self, entry: Entry, stack: str) -> None:
        if "var" in entry:
            self.variables[entry["var"]] = variable_of(entry)
            self.indexes[entry["var"]] = list(entry.get("values", ()))
        elif "block" not in entry:
            attrs = {**entry["attrs"], CALL_STACK: [stack]}
            self.ops.append(Op(entry["op"], slots_of(entry["in"]), slots_of(entry["out"]), attrs))
            if not self.variables.keys() >= {*self.ops[-1].input_names, *self.ops[-1].output_names}:
                raise KeyError

    @property
    def block(self) -> ProgramBlock:
        return ProgramBlock(self.variables, self.ops)


class _PaddlePart:
    """The same, as a `ProgramDesc`."""

    def __init__(self, entry: Entry) -> None:
        self.desc: Message = new_message("program")
        self._attributes: dict[str, bytes] = {}
        for name, version in entry["op_versions"].items():
            self.desc.op_version_map.pair.add(op_name=name).op_version.version = version

    def add(self, entry: Entry, stack: str) -> None:
        blocks = self.desc.blocks
        if "var" in entry:
            add_variable(blocks[-1], entry)
        elif "block" in entry:
            parent, forward = entry.get("parent", -1), entry.get("gradient_of", -1)
            blocks.add(idx=len(blocks), parent_idx=parent, forward_block_idx=forward)
        else:
            op = blocks[-1].ops.add(type=entry["op"])
            for side, key in ((op.inputs, "in"), (op.outputs, "out")):
                for slot, names in slots_of(entry[key]).items():
                    side.add(parameter=slot, arguments=names)
            if (key := repr(entry["attrs"])) not in self._attributes:
                self._attributes[key] = attribute_bytes(entry["attrs"])
            op.MergeFromString(self._attributes[key])
            op.attrs.add(name=CALL_STACK, type="STRINGS", strings=[stack])


class _Parts(NamedTuple):
    losses: tuple[str, ...]
    by_name: dict[str, Any]


class _Reader:
    def __init__(self, file: str) -> None:
        self.file = file

    def _damaged(self, cause: str, line: int | None = None) -> InputError:
        at = Location(self.file, line)
        return InputError(UNREADABLE_FILE.finding(f"The stored model is damaged: {cause}.", at, fix=_MEND))

    def read(self, text: str) -> Model:
        programs: list[_Parts] = []
        slots: tuple[str, ...] = ()
        kind: Any = None
        part: Any = None
        for number, line in enumerate(text.split("\n"), 1):
            if not line.strip():
                continue
            try:
                entry = json.loads(line)
                if kind is None:
                    kind, slots = self._kind_of_part(entry, number), tuple(map(str, entry["slots"]))
                elif "program" in entry:
                    programs.append(_Parts(tuple(map(str, entry["losses"])), {}))
                elif "part" in entry:
                    part = programs[-1].by_name[entry["part"]] = kind(entry)
                else:
                    part.add(entry, f'  File "{self.file}", line {number}')
            except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
                conflict = line.startswith("<<<<<<< ")
                cause = "it has an unresolved merge conflict" if conflict else "this line cannot be read"
                raise self._damaged(cause, number) from None
        if not programs or not all("main" in each.by_name for each in programs):
            raise self._damaged("it is cut short")
        return Model(programs=tuple(map(self._program, programs)), slots=slots)

    def _kind_of_part(self, header: Entry, line: int) -> type:
        if (version := header["format_version"]) > FORMAT_VERSION:
            message = f"The stored model has format version {version}; this psdesc reads {FORMAT_VERSION}."
            raise InputError(
                UNREADABLE_FILE.finding(message, Location(self.file, line), fix="Upgrade psdesc.")
            )
        return {"paddle": _PaddlePart, "torch": _TorchPart}[header["framework"]]

    def _program(self, parts: _Parts) -> Program:
        main, startup = parts.by_name["main"], parts.by_name.get("startup")
        if isinstance(main, _TorchPart):
            module = TracedModule(main.indexes)
            program = Program(
                file=self.file, blocks=[main.block], startup=startup and startup.block, module=module
            )
        else:
            starts = startup.desc.SerializePartialToString() if startup else None
            program = read_program(main.desc.SerializePartialToString(), self.file, starts, self.file).program
        written = {name for op in program.blocks[0].ops for name in op.output_names}
        if lost := next((loss for loss in parts.losses if loss not in written), None):
            raise self._damaged(f"no op yields the loss `{lost}`")
        return replace(program, losses=parts.losses)
