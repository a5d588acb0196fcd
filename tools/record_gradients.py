"""Ask the installed Paddle's gradient makers which slots of each operator carry no gradient.

    python tools/record_gradients.py psdesc/_core/catalog/gradient_slots.json

The answers are merged into the file, so run it under 1.8.5, 3.3.1 and last 2.6.2, which then wins.
An entry is null for an operator without a gradient, or else the input and the output slots that have none.
Operators that are differentiable in every slot are left out.
"""

import importlib
import json
import os
import signal
import sys
from pathlib import Path

os.environ["FLAGS_enable_pir_api"] = "0"  # noqa: SIM112
paddle = importlib.import_module("paddle")
base = importlib.import_module("paddle.fluid" if paddle.__version__.startswith("1.") else "paddle.base")
core = base.core

# By attribute type: some makers copy attributes that have no default.
PLACEHOLDERS = {0: 1, 1: 1.0, 2: "x", 3: [1], 4: [1.0], 5: ["x"], 6: False, 9: 1, 11: [1]}
# Their gradient depends on a sub-block or on an attribute, so psdesc handles them itself.
SPECIAL = {"conditional_block", "while", "recurrent", "pylayer", "py_func", "run_program"}
EVERY_SLOT = [[], []]


def slots_without_gradient(proto):
    if not core.has_grad_op_maker(proto.type):
        return None
    program = base.Program()
    block = program.global_block().desc
    op = block.append_op()
    op.set_type(proto.type)
    for prefix, slots, connect in (
        ("in_", proto.inputs, op.set_input),
        ("out_", proto.outputs, op.set_output),
    ):
        for slot in slots:
            block.var((prefix + slot.name).encode())
            connect(slot.name, [prefix + slot.name])
    attrs = {attr.name: PLACEHOLDERS.get(attr.type) for attr in proto.attrs}
    attrs.update(core.get_op_attrs_default_value(proto.type.encode()))
    if hasattr(core, "get_op_extra_attrs"):
        attrs.update(core.get_op_extra_attrs(proto.type))
    for name, value in attrs.items():
        if value is not None and not isinstance(value, getattr(core, "Scalar", ())):
            op._set_attr(name, value)
    gradient_ops, _ = core.get_grad_op_desc(op, set(), [])
    if not gradient_ops:
        return None
    written = {name for made in gradient_ops for name in made.output_arg_names()}
    read = {name for made in gradient_ops for name in made.input_arg_names()}
    return [
        [slot.name for slot in proto.inputs if f"in_{slot.name}@GRAD" not in written],
        [slot.name for slot in proto.outputs if f"out_{slot.name}@GRAD" not in read],
    ]


def ask_in_child(proto):
    """A few makers crash or hang on placeholder attributes; those count as differentiable."""
    source, sink = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            signal.alarm(2)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            os.write(sink, json.dumps(slots_without_gradient(proto)).encode())
        finally:
            os._exit(0)
    os.close(sink)
    with os.fdopen(source) as pipe:
        answer = pipe.read()
    os.waitpid(pid, 0)
    if not answer:
        print(f"no answer for {proto.type}")
    return json.loads(answer) if answer else EVERY_SLOT


def main():
    path = Path(sys.argv[1])
    table = json.loads(path.read_text()) if path.exists() else {}
    for proto in base.framework.get_all_op_protos():
        if proto.type not in SPECIAL and not proto.type.endswith(("_grad", "_xpu", "_p")):
            table[proto.type] = ask_in_child(proto)
    rows = [
        f"{json.dumps(op)}: {json.dumps(slots)}" for op, slots in sorted(table.items()) if slots != EVERY_SLOT
    ]
    path.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
