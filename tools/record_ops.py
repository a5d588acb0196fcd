"""Record what real Paddle computes for each case in record_ops_cases.py: outputs, gradients and state.

    .venv-paddle-2.6/bin/python tools/record_ops.py

It writes tests/corpus/ops/recordings.jsonl, one case to a line.
"""

import base64
import json
import sys
import zlib
from pathlib import Path

import numpy as np
import paddle
from paddle.base.proto import framework_pb2

paddle.enable_static()

from record_ops_cases import CASES  # noqa: E402 (the cases make layers, which need static mode)

OUT = Path(__file__).resolve().parent.parent / "tests/corpus/ops/recordings.jsonl"
PLACE = paddle.CPUPlace()
NOT_NEEDED = ("op_callstack", "op_namescope", "op_role_var", "op_device", "with_quant_attr")


def packed(program):
    desc = framework_pb2.ProgramDesc.FromString(program.desc.serialize_to_string())
    desc.ClearField("op_version_map")
    for block in desc.blocks:
        for op in block.ops:
            for attr in [attr for attr in op.attrs if attr.name in NOT_NEEDED]:
                op.attrs.remove(attr)
    return base64.b64encode(zlib.compress(desc.SerializeToString(), 9)).decode()


def plain(array):
    array = np.array(array)
    values = array.reshape(-1).tolist()
    rounded = [float(f"{x:.6g}") for x in values] if array.dtype.kind == "f" else values
    return {"dtype": array.dtype.name, "shape": list(array.shape), "values": rounded}


def summary(array):
    values = np.array(array, "float64")
    return {"mean": round(values.mean(), 4), "std": round(values.std(), 4), "max": round(values.max(), 4)}


def output_weights(count):
    """The loss is the sum of each output times these. The test uses the same."""
    return np.cos(np.arange(count, dtype="float32")) + 0.5


def declare(index, given):
    ragged = given.lengths is not None
    shape = [-1 if ragged else len(given.values), *given.values.shape[1:]]
    var = paddle.static.data(f"x{index}", shape, given.values.dtype.name, lod_level=int(ragged))
    var.stop_gradient = given.values.dtype.kind != "f"
    return var


def record(name, case):
    main, startup = paddle.static.default_main_program(), paddle.static.default_startup_program()
    feeds = [declare(index, given) for index, given in enumerate(case.inputs)]
    outputs = case.build(*feeds)
    outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    if not feeds:
        # psdesc takes a program in which no operator has an input for a startup program.
        outputs = [paddle.assign(output) for output in outputs]
    result = {"name": name, "main": packed(main), "startup": packed(startup)}
    feed = {
        var.name: paddle.base.create_lod_tensor(given.values, [given.lengths], PLACE)
        if given.lengths
        else given.values
        for var, given in zip(feeds, case.inputs, strict=True)
    }
    executor, scope = paddle.static.Executor(PLACE), paddle.static.global_scope()
    executor.run(startup)

    def run(program, fetched):
        for key, value in start.items():
            tensor = scope.find_var(key).get_tensor()
            # A recurrent layer's weights share one buffer.
            tensor._clear()
            tensor.set(value, PLACE)
        return [np.array(x) for x in executor.run(program, feed, fetched, return_numpy=False)]

    start = {}
    if case.random:
        return {**result, "distributions": {outputs[0].name: summary(run(main, outputs)[0])}}
    rng = np.random.RandomState(1)
    for var in main.all_parameters():
        low = 0.5 if not var.trainable or ".batch_" in var.name else -1
        start[var.name] = rng.uniform(low, 1, var.shape).round(2).astype("float32")
    computed = run(main.clone(), [var.name for var in outputs])
    after = {key: np.array(scope.find_var(key).get_tensor()) for key in start}
    result |= {
        "feeds": {
            var.name: {**plain(x.values), "lengths": x.lengths}
            for var, x in zip(feeds, case.inputs, strict=True)
        },
        "values": {key: plain(value) for key, value in start.items()},
        "updated": {key: plain(value) for key, value in after.items() if (value != start[key]).any()},
        "outputs": {var.name: plain(value) for var, value in zip(outputs, computed, strict=True)},
        "gradients": {},
    }
    terms = [
        paddle.sum(var.reshape([value.size]) * paddle.assign(output_weights(value.size)))
        for var, value in zip(outputs, computed, strict=True)
        if value.dtype == "float32" and not var.stop_gradient
    ]
    if terms:
        paddle.static.append_backward(paddle.add_n(terms))
        block = main.global_block()
        names = [key for key in [*feed, *start] if block.has_var(key + "@GRAD")]
        gradients = run(main, [key + "@GRAD" for key in names])
        result["gradients"] = {key: plain(value) for key, value in zip(names, gradients, strict=True)}
    return result


def main():
    lines, failed = [], False
    for name, case in CASES.items():
        paddle.seed(1)
        with (
            paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()),
            paddle.static.scope_guard(paddle.static.Scope()),
            paddle.utils.unique_name.guard(),
        ):
            try:
                lines.append(json.dumps(record(name, case), separators=(",", ":")))
            except Exception as error:
                print(f"{name}: {' '.join(str(error).split())[-300:]}", file=sys.stderr)
                failed = True
    OUT.write_text("\n".join(lines) + "\n")
    print(f"Recorded {len(lines)} of {len(CASES)} cases on Paddle {paddle.__version__}.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
