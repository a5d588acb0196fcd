"""What is not a program gets an error that names the file and says what it is."""

import gzip
import shutil

import pytest

from tests.programs.helpers import PROGRAMS, read_desc
from tests.support import CORPUS, run_json

CASE = CORPUS / "one_ps/one_slot_async_adam"
MAIN = (CASE / "forward/main.pb").read_bytes()
TEXT = (PROGRAMS / "paddle-2.6.2/forward.pbtxt").read_bytes()


def generate(program, tmp_path, *flags):
    done = run_json(
        "generate",
        "--program",
        program,
        "--strategy",
        CASE / "strategy.yaml",
        "--out",
        tmp_path / "out",
        *flags,
    )
    assert (tmp_path / "out").exists() == (done.code == 0)
    return done


def said(done):
    [error] = done.errors
    return f"{error['message']} {error['fix']}"


WRONG = {
    "pdparams": ((PROGRAMS / "paddle-2.6.2/saved.pdparams").read_bytes(), "weights"),
    "pdiparams": ((PROGRAMS / "paddle-2.6.2/inference.pdiparams").read_bytes(), "weights"),
    "torch weights": (b"PK\3\4" + bytes(64), "weights"),
    "pir": ((PROGRAMS / "paddle-3.3.1/pir.json").read_bytes(), "FLAGS_enable_pir_api=0"),
    "json": (b'{"layers": 3}', "JSON"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
    "empty": (b"", "empty"),
    "half": (MAIN[: len(MAIN) // 2], "cut short"),
    "half a text": (TEXT[: TEXT.index(b"ops {") + 6], "ends inside a block"),
    "gzip": (gzip.compress(MAIN, mtime=0), "gzip"),
    "server": ((CASE / "expected/server.prototxt").read_bytes(), "a descriptor"),
    "trainer": ((CASE / "expected/trainer.prototxt").read_bytes(), "a descriptor"),
    "strategy": ((CASE / "strategy.yaml").read_bytes(), "--strategy"),
    "printed": (b"{ // block 0\n    var ids : LOD_TENSOR.shape(-1, 1).dtype(int64)\n}\n", "print(program)"),
    "other text": (b"1 7 1 0\n", "text"),
}


@pytest.mark.parametrize("kind", WRONG)
def test_a_file_of_another_kind(kind, tmp_path):
    data, words = WRONG[kind]
    (tmp_path / "model.pb").write_bytes(data)
    done = generate(tmp_path / "model.pb", tmp_path)
    assert (done.code, done.errors[0]["file"]) == (1, str(tmp_path / "model.pb"))
    assert words in said(done)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(CASE / "forward", tmp_path / "model")


def test_a_damaged_startup_program_is_the_file_that_is_named(folder, tmp_path):
    (folder / "startup.pb").write_bytes(MAIN[:100])
    done = generate(folder, tmp_path)
    assert (done.code, done.errors[0]["file"]) == (1, str(folder / "startup.pb"))


def test_the_two_programs_swapped(folder, tmp_path):
    shutil.copy(folder / "startup.pb", folder / "main.pb")
    (folder / "startup.pb").write_bytes(MAIN)
    done = generate(folder, tmp_path)
    assert done.code == 1 and "startup program" in said(done)


def test_the_startup_program_of_another_model(folder, tmp_path):
    shutil.copy(CORPUS / "one_ps/word2vec_geo/forward/startup.pb", folder)
    done = generate(folder, tmp_path)
    assert (done.code, done.errors[0]["file"]) == (1, str(folder / "startup.pb"))
    assert "another model" in said(done)


def test_a_misspelt_field_in_a_text_program(tmp_path):
    (tmp_path / "main.txt").write_bytes(TEXT.replace(b"stop_gradient: true", b"stop_gradiant: true", 1))
    line = TEXT[: TEXT.index(b"stop_gradient: true")].count(b"\n") + 1
    found = [f for f in generate(tmp_path / "main.txt", tmp_path).findings if "stop_gradiant" in f["message"]]
    assert [(f["severity"], f["line"]) for f in found] == [("warning", line)]
    assert "stop_gradient" in found[0]["fix"]


def test_a_program_that_fleet_has_rewritten(folder, tmp_path):
    desc = read_desc(folder / "main.pb")
    next(op for op in desc.blocks[0].ops if op.type == "lookup_table").type = "distributed_lookup_table"
    (folder / "main.pb").write_bytes(desc.SerializeToString())
    done = generate(folder, tmp_path)
    assert done.code == 1 and "psdesc.export" in said(done)


@pytest.mark.parametrize("name", ["absent", "x" * 300, "."], ids=["absent", "too long", "empty folder"])
def test_nothing_there(name, tmp_path):
    done = generate(tmp_path / name, tmp_path)
    assert (done.code, done.errors[0]["file"]) == (2, str(tmp_path / name))


def test_a_numbered_folder_without_its_program(tmp_path):
    shutil.copytree(CASE / "forward", tmp_path / "model/0")
    (tmp_path / "model/1").mkdir()
    done = generate(tmp_path / "model", tmp_path)
    assert (done.code, done.errors[0]["file"]) == (2, str(tmp_path / "model/1"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--loss", "mean_0.tmp"], "Did you mean `mean_0.tmp_0`"),
        (["--loss", "1:mean_0.tmp_0"], "the last is 0"),
        (["--slots", "lable"], "`label`"),
        (["--slots", "label,label"], "twice"),
        (["--data-feed"], "--slots"),
    ],
)
def test_names_that_the_program_lacks(flags, words, tmp_path):
    done = generate(CASE / "forward", tmp_path, *flags)
    assert done.code == 2 and words in said(done)


def test_a_loss_that_trains_nothing(tmp_path):
    done = generate(CASE / "forward", tmp_path, "--loss", "label")
    assert done.code == 2 and "no parameter" in said(done)


def test_several_candidate_losses_are_listed_and_not_guessed(tmp_path):
    done = generate(CORPUS / "pslib/two_losses/forward", tmp_path)
    assert done.code == 2 and "`mean_0.tmp_0` or `mean_1.tmp_0`" in said(done)
