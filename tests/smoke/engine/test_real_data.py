"""Data that a program cannot take is a finding at its line, and data that needs care gets it."""

import subprocess

import pytest

import psdesc
from tests.smoke.engine.jobs import assert_trains
from tests.support import paddle_python

pytestmark = [pytest.mark.slow, pytest.mark.paddle, pytest.mark.usefixtures("launcher")]

MODEL = """
import pathlib, paddle
from paddle import nn
paddle.enable_static()
feeds = {"label": [1], "user": [1], "shifted": [1], "history": [-1], "price": [1]}
label, user, shifted, history, price = (
    paddle.static.data(name, [-1, *shape], "float32" if name == "price" else "int64")
    for name, shape in feeds.items()
)
users, items = nn.Embedding(50, 4, sparse=True, weight_attr="users"), nn.Embedding(30, 4, weight_attr="items")
rows = [users(user), items(shifted + 10), items(history), items((price * 10 + 15).astype("int64"))]
logits = nn.Linear(16, 3)(paddle.concat([each.sum(1) for each in rows], axis=1))
paddle.optimizer.Adam(0.01).minimize(nn.functional.cross_entropy(logits, label))
pathlib.Path("slots.txt").write_text("\\n".join(feeds))
for name in ("main", "startup"):
    program = getattr(paddle.static, f"default_{name}_program")()
    pathlib.Path(f"{name}.pb").write_bytes(program.desc.serialize_to_string())
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    subprocess.run([paddle_python(), "-c", MODEL], cwd=folder, check=True)
    return folder


def smoke(program, folder, mode="geo", odd=None, **options):
    """`odd` is a line's number, and what it holds in place of the usual."""

    def line(number):
        slots = {"label": number % 3, "user": number % 6, "shifted": number % 5}
        slots |= {"history": " ".join(["7"] * (1 + number % 4)), "price": 0.5}
        slots |= odd[1] if odd and odd[0] == number else {}
        return " ".join(f"{len(str(values).split())} {values}" for values in slots.values())

    (folder / "data.txt").write_text("".join(line(number) + "\n" for number in range(1, 3001)))
    job = psdesc.generate(program, {"runner": {"sync_mode": mode, "geo_step": 4}})
    return psdesc.smoke(job, steps=10, **{"data": folder / "data.txt", **options})


def test_sequences_of_an_open_length_are_padded(program, tmp_path):
    assert_trains(smoke(program, tmp_path))


def test_a_float_that_becomes_an_id_is_drawn_within_the_table(program, tmp_path):
    assert_trains(smoke(program, tmp_path, data=None))


@pytest.mark.parametrize(
    ("line", "slots", "engine", "words"),
    [
        (2900, {"user": 50}, "torch", "holds 50, outside the 50 rows of `users`"),
        (2900, {"history": "3 30"}, "paddle", "holds 30, outside the 30 rows of `items`"),
        (5, {"label": 3}, "torch", "outside the 3 classes"),
        (70, {"shifted": 25}, "torch", "the id 35 is past the 30 rows"),
        (9, {"price": -4}, "torch", "cannot take this line"),
    ],
)
def test_a_value_out_of_range_is_a_finding_at_its_line(program, tmp_path, line, slots, engine, words):
    with pytest.raises(psdesc.InputError, match=words) as caught:
        smoke(program, tmp_path, odd=(line, slots), engine=engine)
    assert [(f.file, f.line) for f in caught.value.findings] == [(str(tmp_path / "data.txt"), line)]


@pytest.mark.parametrize("slots", [{"user": 50}, {"history": "3 30"}, {"label": 3}])
def test_validate_says_of_a_range_what_smoke_says(program, tmp_path, slots):
    with pytest.raises(psdesc.InputError) as caught:
        smoke(program, tmp_path, odd=(2900, slots))
    job = psdesc.generate(program, {"runner": {"sync_mode": "geo", "geo_step": 4}})
    findings = psdesc.validate(job, data=tmp_path / "data.txt").findings
    assert [finding for finding in findings if finding.line == 2900] == list(caught.value.findings)


def test_a_server_takes_any_id(program, tmp_path):
    # Validation would refuse the open length of `history` in async mode.
    assert smoke(program, tmp_path, "async", odd=(3, {"user": 2**60}), validate=False).passed
