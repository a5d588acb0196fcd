"""One model, as three releases of Paddle save it. `trained.txt` is what their `minimize` returned."""

import json

import pytest

import psdesc
from tests.programs.helpers import (
    PROGRAMS,
    RELEASES,
    STRATEGY,
    descriptor_files,
    server_tables,
    trained_parameters,
)


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("form", ["forward", "forward/main.pb", "forward.pbtxt", "program", "saved.pdmodel"])
def test_the_trained_parameters_are_paddles(release, form):
    generated = psdesc.generate(PROGRAMS / release / form, STRATEGY)
    expected = set((PROGRAMS / release / "trained.txt").read_text().split())
    found = trained_parameters(generated)
    if release == "paddle-1.8.5" and form.startswith("forward"):
        # Before `minimize`, that release records neither frozen parameters nor stopped gradients.
        assert found - expected == {"frozen.w", "stopped.b_0", "stopped.w_0"} and found > expected
        assert any("after `minimize`" in (finding.fix or "") for finding in generated.findings)
    else:
        assert found == expected


@pytest.mark.parametrize("release", RELEASES)
def test_text_and_binary_give_the_same_bytes(release):
    text, binary = (
        psdesc.generate(PROGRAMS / release / f, STRATEGY) for f in ("forward.pbtxt", "forward/main.pb")
    )
    assert text.files == binary.files


def test_text_as_windows_saves_it(tmp_path):
    source = PROGRAMS / "paddle-2.6.2/forward.pbtxt"
    (tmp_path / "main.txt").write_text(source.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert psdesc.generate(tmp_path / "main.txt", STRATEGY).files == psdesc.generate(source, STRATEGY).files


@pytest.mark.parametrize("release", ["paddle-2.6.2", "paddle-3.3.1"])
def test_minimize_changes_no_descriptor(release):
    forward, whole = (psdesc.generate(PROGRAMS / release / form, STRATEGY) for form in ("forward", "program"))
    assert descriptor_files(forward) == descriptor_files(whole)
    unseen = [[f.severity for f in x.findings if f.rule == "optimizer-unseen"] for x in (forward, whole)]
    assert unseen == [["note"], []]


@pytest.mark.parametrize("release", RELEASES)
def test_optimizer_ops_win_over_the_strategy(release):
    strategy = {**STRATEGY, "hyper_parameters": {"optimizer": {"class": "SGD", "learning_rate": 0.5}}}
    generated = psdesc.generate(PROGRAMS / release / "program", strategy)
    dense = next(table for table in server_tables(generated) if table.common.table_name == "MergedDense")
    assert (dense.common.name, dense.common.initializers[-1]) == ("adam_d2sum", "fill_constant&0.25")
    assert [f.severity for f in generated.findings if f.rule == "optimizer-disagrees"] == ["warning"] * 2


@pytest.mark.parametrize("release", RELEASES)
def test_one_file_says_what_was_assumed(release):
    def assumed(form):
        findings = psdesc.generate(PROGRAMS / release / form, STRATEGY).findings
        return [f for f in findings if f.rule == "program-assumption" and "no startup program" in f.message]

    assert len(assumed("saved.pdmodel")) == 1 and not assumed("program")


@pytest.mark.parametrize("release", RELEASES)
def test_an_inference_model_keeps_the_order_of_its_feeds(release):
    generated = psdesc.generate(PROGRAMS / release / "inference.pdmodel", STRATEGY, data_feed=True)
    assert json.loads(generated.files["manifest.json"])["slots"] == ["ids", "dense", "click"]
    assert "emb" in trained_parameters(generated)
