"""Damaged samples, checkpoints, slot lists and fleet files give a result or a `PsdescError`."""

import gzip
import random
import re
import shutil

import pytest

import psdesc
from tests.generate.helpers import generate_case
from tests.support import CORPUS, ROOT

ROUNDS = 120
ODD_WORDS = [b"", b"0", b"1", b"-1", b"4294967295", b"1e999", b"nan", b"9" * 5000, b"\xff", b"\0", b"{", b"}"]
ODD_WORDS += [b"\n", b'""', "²".encode(), "٣".encode(), b"1_0", b"0x10"]


def mutated(data, rng):
    if rng.random() < 0.15:
        at = rng.randrange(len(data))
        return data[:at] + rng.choice([b"", rng.randbytes(3) + data[at + 3 :]])
    parts = re.split(rb"(\s+)", data)
    for _ in range(rng.randint(1, 2)):
        parts[rng.randrange(0, len(parts), 2)] = rng.choice(rng.choice([ODD_WORDS, parts[::2]]))
    return b"".join(parts)


def damage(file, rng):
    """A compressed file is damaged inside more often than outside."""
    data = file.read_bytes()
    inside = file.suffix == ".gz" and rng.random() < 0.8
    file.write_bytes(gzip.compress(mutated(gzip.decompress(data), rng)) if inside else mutated(data, rng))


def samples(folder):
    job = CORPUS / "faults/_bases/async"
    (file := folder / "part-0").write_text("2 3 18446744073709551615 1 7 4 0.1 -2 3e-1 .5 1 0.25\n" * 3)
    slots = ["user", "item", "x", "y"]
    return [file], lambda: psdesc.validate(job, program=job / "program", slots=slots, data=file)


def checkpoint(folder):
    saved = CORPUS / "checkpoints/two_servers"
    model = shutil.copytree(saved / "model", folder / "model")
    files = [file for file in sorted(model.glob("*/part-*")) if len(file.read_bytes()) > 20]
    return files, lambda: psdesc.validate(saved / "server.prototxt", checkpoint=model, servers=2)


def slot_list(folder):
    model = shutil.copytree(ROOT / "examples/criteo_dnn", folder / "model")
    return [model / "slots.txt"], lambda: psdesc.generate(model, model / "async.yaml", data_feed=True)


def fleet_file(folder):
    name = "pslib/fleet_desc_file_trainer"
    case = shutil.copytree(CORPUS / name, folder / "case")
    return [case / "base.prototxt"], lambda: generate_case(name, strategy=case / "strategy.yaml")


@pytest.mark.parametrize("kind", [samples, checkpoint, slot_list, fleet_file])
def test_damage_gives_a_result_or_our_error(tmp_path, kind):
    files, call = kind(tmp_path)
    assert call().passed
    rng, passed = random.Random(kind.__name__), 0
    for _ in range(ROUNDS):
        file = rng.choice(files)
        whole = file.read_bytes()
        damage(file, rng)
        try:
            passed += call().passed
        except psdesc.PsdescError as error:
            assert str(error)
        file.write_bytes(whole)
    assert 0 < passed < ROUNDS * 0.9
