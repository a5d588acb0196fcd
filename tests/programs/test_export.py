"""Exporting saved programs, which needs no Paddle."""

import json
import os
import shutil
from pathlib import Path

import pytest

import psdesc
from psdesc._model.reader import read_model
from tests.programs.helpers import PROGRAMS, STRATEGY, read_desc
from tests.support import CORPUS, run_json

ONE = PROGRAMS / "paddle-2.6.2/forward"
TWO = CORPUS / "one_ps/two_programs_sgd/program"
SLOTS = ["click", "ids", "dense"]


def content(folder):
    return {f.relative_to(folder).as_posix(): f.is_file() and f.read_bytes() for f in folder.rglob("*")}


def test_the_slots_are_kept(tmp_path):
    done = run_json("export", "--program", ONE, "--slots", ",".join(SLOTS), "--out", tmp_path)
    assert (done.code, done.findings) == (0, [])
    expected = psdesc.generate(ONE, STRATEGY, slots=SLOTS, data_feed=True)
    assert psdesc.generate(tmp_path, STRATEGY, data_feed=True).files == expected.files


def test_an_earlier_export_is_replaced_whole_and_other_files_stay(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    psdesc.export(ONE, tmp_path, slots=SLOTS)
    [finding] = psdesc.export(TWO, tmp_path).findings
    assert finding.rule == "slots-not-saved"
    pair = ["main.pb", "startup.pb"]
    assert sorted(content(tmp_path)) == [
        "0",
        *(f"0/{n}" for n in pair),
        "1",
        *(f"1/{n}" for n in pair),
        "notes.txt",
    ]
    assert psdesc.generate(tmp_path, STRATEGY).files == psdesc.generate(TWO, STRATEGY).files
    psdesc.export(ONE / "main.pb", tmp_path)
    assert sorted(content(tmp_path)) == ["main.pb", "notes.txt"]


def test_an_order_that_still_fits_is_not_lost(tmp_path):
    psdesc.export(ONE, tmp_path, slots=SLOTS)
    assert not psdesc.export(ONE, tmp_path).findings
    assert (tmp_path / "slots.txt").read_text().split() == SLOTS


@pytest.mark.parametrize("program", [ONE, TWO], ids=["one", "two"])
def test_a_full_disk_leaves_the_earlier_export(program, tmp_path, monkeypatch):
    psdesc.export(CORPUS / "pslib/join_update/program", tmp_path / "saved")
    before, calls = content(tmp_path), iter(range(1))

    def fsync(_):
        if next(calls, None) is None:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(psdesc.CannotRunError, match="No space"):
        psdesc.export(program, tmp_path / "saved")
    assert content(tmp_path) == before


def test_one_loss_is_marked_and_several_need_their_order_again(tmp_path):
    source = CORPUS / "pslib/two_losses/forward"
    psdesc.export(source, tmp_path, loss="mean_1.tmp_0")
    strategy = source.parent / "strategy.yaml"
    assert json.loads(psdesc.generate(tmp_path, strategy).files["manifest.json"])["losses"] == [
        "mean_1.tmp_0"
    ]
    psdesc.export(tmp_path, tmp_path, loss=["mean_1.tmp_0", "mean_0.tmp_0"])
    with pytest.raises(psdesc.CannotRunError, match="--loss"):
        psdesc.generate(tmp_path, strategy)


def test_paths_of_another_machine_are_cut_to_the_file_name(tmp_path):
    source = shutil.copytree(ONE, tmp_path / "source")
    desc = read_desc(source / "main.pb")
    frames = ["/home/someone/train.py", "/home/someone/net.py", "/usr/lib/python3.10/contextlib.py"]
    frames.append("/opt/venv/lib/python3.10/site-packages/paddle/base/framework.py")
    for attr in (attr for op in desc.blocks[0].ops for attr in op.attrs if attr.name == "op_callstack"):
        for number, frame in enumerate(frames, 1):
            attr.strings.extend([f'  File "{frame}", line {number}, in build', "    load('/home/someone/x')"])
    (source / "main.pb").write_bytes(desc.SerializeToString())
    psdesc.export(source, tmp_path / "saved")
    assert b"someone" not in (tmp_path / "saved/main.pb").read_bytes()
    program = read_model(tmp_path / "saved").programs[0]
    assert program.source(program.forward_ops[0])[:2] == ("net.py", 2)


@pytest.mark.parametrize("flags", [["--strategy", "config.yaml"], ["--paddle-python", "python"]])
def test_options_for_a_model_folder_are_not_ignored(flags, tmp_path):
    done = run_json("export", "--program", ONE, "--out", tmp_path / "saved", *flags)
    assert done.code == 2 and not Path(tmp_path / "saved").exists()
