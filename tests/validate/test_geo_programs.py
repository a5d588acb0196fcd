"""Geo jobs with several programs, or with several losses."""

import pytest

import psdesc
from tests.support import CORPUS, read_case


def test_a_second_program_is_refused_for_its_scope():
    """They train in one scope, and abort in two. Only the script knows which it has."""

    def said(mode):
        strategy = {"runner": {"sync_mode": mode, "geo_step": 4}}
        findings = psdesc.generate(CORPUS / "one_ps/two_programs_sgd/program", strategy).findings
        return [(f.rule, f.severity) for f in findings if "global scope" in f.message]

    assert (said("geo"), said("async")) == ([("geo-scopes", "error")], [])


@pytest.mark.parametrize(
    ("mode", "losses", "refused"), [("geo", 2, True), ("geo", 1, False), ("async", 2, False)]
)
def test_a_second_loss_is_refused_for_its_second_dense_table(mode, losses, refused):
    case = CORPUS / "one_ps/own_two_losses_geo"
    optimizer = {"class": "SGD", "learning_rate": 0.01}
    strategy = {"runner": {"sync_mode": mode, "geo_step": 4}, "hyper_parameters": {"optimizer": optimizer}}
    findings = psdesc.generate(case / "forward", strategy, loss=read_case(case)["loss"][:losses]).findings
    said = [(f.rule, f.severity) for f in findings if "weights jump" in f.message]
    assert said == [("model-unfit", "error")] * refused
