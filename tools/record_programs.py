"""Save one small model in each form that the installed Paddle has.

    python tools/record_programs.py tests/corpus/programs      writes tests/corpus/programs/paddle-<version>/

Runs on Paddle 1.8.5, 2.6.2 and 3.3.1. `trained.txt` lists the parameters that `minimize` returned.
"""

import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf import text_format

os.environ["FLAGS_enable_pir_api"] = "0"  # noqa: SIM112
paddle = importlib.import_module("paddle")
OLD = paddle.__version__.startswith("1.")
base = importlib.import_module("paddle.fluid" if OLD else "paddle.base")
ProgramDesc = base.proto.framework_pb2.ProgramDesc

SAVE_PIR = """
import sys, paddle
paddle.enable_static()
paddle.mean(paddle.static.data("x", [-1, 2], "float32"))
paddle.core.serialize_pir_program(paddle.static.default_main_program(), sys.argv[1], 1, True, False, True)
"""


def build():
    """A table, a frozen layer, a layer behind a stop, running statistics, and data_norm if there is one."""
    nn = base.layers if OLD else paddle.static.nn
    ops = base.layers if OLD else paddle
    data = base.data if OLD else paddle.static.data
    feeds = [
        data("ids", [-1, 1], "int64"),
        data("dense", [-1, 3], "float32"),
        data("click", [-1, 1], "float32"),
    ]
    ids, dense, click = feeds
    table = base.ParamAttr(name="emb")
    if OLD:
        rows = nn.embedding(ids, [100, 8], is_sparse=True, param_attr=table)
    else:
        rows = paddle.nn.Embedding(100, 8, sparse=True, weight_attr=table)(ids).squeeze(1)
    frozen = nn.fc(dense, 2, 1, base.ParamAttr(name="frozen.w", trainable=False), False)
    stopped = nn.fc(dense, 2, name="stopped")
    stopped.stop_gradient = True
    hidden = nn.batch_norm(ops.concat([rows, frozen, stopped], axis=1))
    if hasattr(nn, "data_norm") and not paddle.__version__.startswith("3."):
        hidden = nn.data_norm(hidden, name="norm")
    return feeds, ops.mean(ops.square(nn.fc(hidden, 1, name="out") - click))


def portable(data):
    """Without the call stacks, which hold paths."""
    desc = ProgramDesc.FromString(data)
    for attr in (attr for block in desc.blocks for op in block.ops for attr in op.attrs):
        if attr.name == "op_callstack":
            del attr.strings[:]
    return desc


def save_pair(folder):
    folder.mkdir(parents=True)
    for name, program in (("main", base.default_main_program()), ("startup", base.default_startup_program())):
        (folder / f"{name}.pb").write_bytes(portable(program.desc.serialize_to_string()).SerializeToString())


def main():
    out = Path(sys.argv[1], f"paddle-{paddle.__version__}")
    shutil.rmtree(out, ignore_errors=True)
    if not OLD:
        paddle.enable_static()
    feeds, loss = build()
    program = base.default_main_program()
    save_pair(out / "forward")
    text = text_format.MessageToString(portable(program.desc.serialize_to_string()))
    (out / "forward.pbtxt").write_text(text)
    optimizer = base.optimizer if OLD else paddle.optimizer
    _, pairs = optimizer.Adam(0.25).minimize(loss)
    save_pair(out / "program")
    (out / "trained.txt").write_text("".join(sorted(f"{parameter.name}\n" for parameter, _ in pairs)))

    executor = base.Executor(base.CPUPlace())
    executor.run(base.default_startup_program())
    with tempfile.TemporaryDirectory() as scratch:
        (base if OLD else paddle.static).save(program, f"{scratch}/saved")
        if OLD:
            names = [feed.name for feed in feeds]
            base.io.save_inference_model(scratch, names, [loss], executor, model_filename="inference.pdmodel")
        else:
            paddle.static.save_inference_model(f"{scratch}/inference", feeds, [loss], executor)
        for name in ("saved.pdmodel", "inference.pdmodel"):
            (out / name).write_bytes(portable(Path(scratch, name).read_bytes()).SerializeToString())
        if paddle.__version__.startswith("2."):
            for name in ("saved.pdparams", "inference.pdiparams"):
                shutil.copyfile(Path(scratch, name), out / name)
    if paddle.__version__.startswith("3."):
        env = {**os.environ, "FLAGS_enable_pir_api": "1"}
        subprocess.run([sys.executable, "-c", SAVE_PIR, str(out / "pir.json")], env=env, check=True)


if __name__ == "__main__":
    main()
