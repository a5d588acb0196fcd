"""Wrong and damaged strategy and project files."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psdesc
from tests.generate.helpers import generate_case
from tests.support import CORPUS, ROOT, run_json

CASE = CORPUS / "one_ps/one_slot_async_adam"
WRONG_KINDS = {
    "empty": (b"\n", "empty"),
    "comments only": (b"# nothing yet\n", "no settings"),
    "a list": (b"- a\n- b\n", "not a mapping"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"),
    "a program": ((CASE / "program/main.pb").read_bytes(), "binary file"),
    "a descriptor": ((CASE / "expected/server.prototxt").read_bytes(), "YAML"),
}


def generate_flags(strategy, out):
    return ["generate", "--program", CASE / "program", "--strategy", strategy, "--out", out]


@pytest.mark.parametrize(("data", "cause"), WRONG_KINDS.values(), ids=WRONG_KINDS)
@pytest.mark.parametrize("role", ["strategy", "project"])
def test_a_file_of_another_kind_is_named(tmp_path, role, data, cause):
    (file := tmp_path / "given.yaml").write_bytes(data)
    flags = generate_flags(file, tmp_path / "out") if role == "strategy" else ["check", "--project", file]
    done = run_json(*flags)
    assert (done.code, [error["file"] for error in done.errors]) == (1, [str(file)])
    assert cause in done.errors[0]["message"]


def test_a_strategy_and_a_project_file_are_told_apart(tmp_path):
    assert (
        "is a project file" in run_json(*generate_flags(ROOT / "psdesc.yaml", tmp_path)).errors[0]["message"]
    )
    assert "is a strategy" in run_json("check", "--project", CASE / "strategy.yaml").errors[0]["message"]


@pytest.mark.parametrize("name", ["missing.yaml", ".", "x" * 300])
def test_a_file_that_cannot_be_read_is_exit_2(tmp_path, name):
    done = run_json(*generate_flags(tmp_path / name, tmp_path / "out"))
    assert (done.code, done.errors[0]["rule"]) == (2, "cannot-run")


@pytest.mark.parametrize("shape", [{"servers": 10**9}, {"trainers": 0}, {"servers": "2"}, {"rank": 5}])
def test_an_impossible_cluster_is_refused(shape):
    with pytest.raises(psdesc.PsdescError, match=next(iter(shape))):
        generate_case("one_ps/one_slot_async_adam", **shape)


VALUES = [
    *("", "0", "-1", "1", "3", "0.0", "1e39", "1e-320", "4294967296", "9" * 30, ".inf", "true", "null"),
    *(
        "x",
        "geo",
        "gpubox",
        "pslib",
        "é\\0",
        '"\\0"',
        '"\\ud800"',
        "[]",
        "[0]",
        "[a, [b]]",
        "{}",
        "{a: 1}",
        "*a",
    ),
]


@st.composite
def damaged(draw, text):
    lines = text.splitlines()
    for _ in range(draw(st.integers(1, 3))):
        index = draw(st.integers(0, len(lines) - 1))
        line = lines[index]
        values = st.sampled_from(VALUES).map(f"{line.partition(':')[0]}: {{}}".format)
        cuts = st.sampled_from(["", line[2:], f"  {line}", line[: len(line) // 2], f"{line}\n{line}"])
        lines[index] = draw(st.one_of(values, values, cuts, st.sampled_from(lines)))
    return "\n".join(lines)


@pytest.mark.parametrize(
    "case",
    [
        *(
            f"one_ps/{name}"
            for name in ("accessor_ctr_double", "wide_deep_per_table", "rule_adam_overwritten")
        ),
        *(f"one_ps/{name}" for name in ("ncf_fl", "lr_exponential_decay", "gpubox_ssd", "dump_and_stats")),
        *(f"pslib/{name}" for name in ("ctr_every_key", "accessor_unit", "copy_table", "dump_options")),
    ],
)
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_a_damaged_strategy_gives_a_result_or_our_error(tmp_path_factory, case, data):
    file = tmp_path_factory.getbasetemp() / "damaged.yaml"
    file.write_text(data.draw(damaged((CORPUS / case / "strategy.yaml").read_text())))
    with contextlib.suppress(psdesc.PsdescError):
        assert (
            "manifest.json" in generate_case(case, strategy=file, as_written=data.draw(st.booleans())).files
        )


PROJECT = f"""\
format_version: 1
baselines: kept
defaults:
  servers: 2
  trainers: 2
  heter_trainers: 0
jobs:
  one:
    program: {CASE / "forward"}
    strategy: {CASE / "strategy.yaml"}
    baseline: kept/first
    loss: mean_0.tmp_0
    slots:
    data:
    target: 3.3
    as_written: true
    ignore: [initializer-lost]
"""


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(text=damaged(PROJECT))
def test_a_damaged_project_file_gives_findings(tmp_path_factory, text):
    (file := tmp_path_factory.getbasetemp() / "damaged-project.yaml").write_text(text)
    done = run_json("check", "--no-smoke", "--project", file)
    # No baseline exists, so even a file that still reads has an error.
    assert done.code in (1, 2)
    assert done.errors
