"""Past a limit, an input is refused in little memory."""

import json
import shutil
import subprocess
import sys

import pytest

import psdesc
from psdesc._core.limits import MIB, TABLES, UNKNOWN_FIELDS, YAML_VALUES
from tests.support import CORPUS, Run, run_json

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
CASE = CORPUS / "one_ps/one_slot_async_adam"
SERVER = (CASE / "expected/server.prototxt").read_text()


def capped(*arguments):
    """The exit code and the one error of a command that may take 300 MB."""
    command = ["sh", "-c", 'ulimit -v 300000; exec "$@"', "sh", sys.executable, "-m", "psdesc"]
    done = subprocess.run(
        [*command, *map(str, arguments), "--format", "json"], capture_output=True, text=True, timeout=120
    )
    assert done.stderr == ""
    (error,) = Run(done.returncode, done.stdout, "").errors
    return done.returncode, error["rule"], error["message"]


def generate(tmp_path, *flags, program=CASE / "program", strategy=CASE / "strategy.yaml"):
    return capped("generate", "--program", program, "--strategy", strategy, "--out", tmp_path / "out", *flags)


def sparse_file(path, start, size):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)
    return path


def chain(length, link):
    return "a0: &a0 {x: 1}\n" + "".join(f"a{i}: &a{i} {link(f'*a{i - 1}')}\n" for i in range(1, length))


YAML = {
    "aliases": (lambda: chain(12, lambda alias: f"[{', '.join([alias] * 10)}]"), "values"),
    "merges": (lambda: chain(40, lambda alias: f"{{<<: [{alias}, {alias}]}}"), "values"),
    "aliased text": (lambda: f"a: &a {'x' * MIB}\nrunner.dump_fields: [{'*a, ' * 5000}]", "values"),
    "values": (lambda: f"a: [{'1,' * YAML_VALUES}]", "values"),
    "nesting": (lambda: "a: " + "[" * 5000 + "]" * 5000, "nested"),
    "nesting by aliases": (lambda: chain(600, "[{}]".format) + "z: *a599\nz: *a598\n", "nested"),
    "dots": (lambda: "a" + ".a" * 400 + ": 1", "nested"),
}


@pytest.mark.parametrize(("text", "cause"), YAML.values(), ids=YAML)
def test_a_yaml_file(tmp_path, text, cause):
    (file := tmp_path / "huge.yaml").write_text(text())
    code, rule, message = generate(tmp_path, strategy=file)
    assert (code, rule, cause in message) == (1, "over-limit", True)


def test_settings_that_hold_themselves():
    settings = {}
    settings["runner"] = settings
    with pytest.raises(psdesc.InputError, match="nested"):
        psdesc.generate(CASE / "program", settings)


def test_a_strategy_with_too_many_tables_does_not_pass(tmp_path):
    tables = {f"table{index}": {"shard_num": 1} for index in range(TABLES + 1)}
    (file := tmp_path / "huge.yaml").write_text(json.dumps({"table_parameters": tables}, indent=1))
    done = run_json("validate", file)
    assert (done.code, done.errors[0]["rule"], done.errors[0]["file"]) == (1, "over-limit", str(file))


TABLE_LIST = "server_param {{ downpour_server_param {{\n{}}}}}"
DESCRIPTORS = {
    "tables": (lambda: TABLE_LIST.format("downpour_table_param {}\n" * 2_000_000), "over-limit"),
    "nesting": (lambda: "a {" * 100_000, "over-limit"),
    "unknown fields": (lambda: SERVER + "unknown: 1\n" * 6 * UNKNOWN_FIELDS, "over-limit"),
    "a log": (lambda: "I1225 10:00:00 step 1 of 9 : loss 0.69\n" * 1_000_000, "syntax"),
}


@pytest.mark.parametrize(("text", "rule"), DESCRIPTORS.values(), ids=DESCRIPTORS)
def test_a_descriptor(tmp_path, text, rule):
    (file := tmp_path / "server.prototxt").write_text(text())
    assert capped("validate", file)[:2] == (1, rule)


def test_a_large_descriptor_within_the_limits_is_read_whole(tmp_path):
    """Its start, which is parsed first, ends inside a block."""
    padded = SERVER.replace("\n", f"\n# {'-' * (9 * MIB // SERVER.count(chr(10)) // 9)}" * 9 + "\n")
    (file := tmp_path / "server.prototxt").write_text(padded)
    assert psdesc.diff(CASE / "expected/server.prototxt", file).findings == ()


@pytest.mark.parametrize("role", ["program", "strategy", "descriptor"])
def test_a_huge_file(tmp_path, role):
    file = sparse_file(tmp_path / "huge", b"\n\1", 2**33)
    result = capped("validate", file) if role == "descriptor" else generate(tmp_path, **{role: file})
    assert result[:2] == (1, "over-limit")


@pytest.mark.parametrize("size", [400 * MIB, 2**33])
def test_weights_of_any_size_are_named_as_such(tmp_path, size):
    code, _, message = generate(tmp_path, program=sparse_file(tmp_path / "model.pdparams", b"\x80\4", size))
    assert (code, "saved weights" in message) == (1, True)


def test_a_file_within_the_limit_but_past_the_memory(tmp_path):
    code, _, message = generate(tmp_path, program=sparse_file(tmp_path / "main.pb", b"\n\1", 400 * MIB))
    assert (code, "not enough memory" in message) == (2, True)


def test_a_stream_is_read_only_as_far_as_needed(tmp_path):
    assert generate(tmp_path, strategy="/dev/zero")[:2] == (1, "over-limit")
    assert generate(tmp_path, program="/dev/null") == (1, "unreadable-file", "The file is empty.")


def test_running_out_of_memory_is_no_traceback(tmp_path):
    (file := tmp_path / "server.prototxt").write_text("# one line\n" + "ab: 12 " * 7_000_000)
    assert capped("validate", file) == (2, "cannot-run", "psdesc ran out of memory.")


def test_a_cluster(tmp_path):
    code, _, message = generate(tmp_path, "--servers", 10**9)
    assert (code, "100,000" in message) == (2, True)


def test_a_smoke_runs_memory(tmp_path):
    folder = shutil.copytree(CORPUS / "faults/_bases/async_2x2", tmp_path / "job")
    server = folder / "server.prototxt"
    server.write_text(server.read_text().replace("dims: ", "dims: 2000000000\ndims: "))
    code, _, message = capped("smoke", folder, "--no-validate")
    assert (code, "a smoke run's limit" in message) == (2, True)
