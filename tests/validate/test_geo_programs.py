"""Several programs in geo mode train in one scope, and abort in two. Only the script knows which it has."""

import psdesc
from tests.support import CORPUS


def test_a_second_program_is_refused_for_its_scope():
    def said(mode):
        strategy = {"runner": {"sync_mode": mode, "geo_step": 4}}
        findings = psdesc.generate(CORPUS / "one_ps/two_programs_sgd/program", strategy).findings
        return [(f.rule, f.severity) for f in findings if "global scope" in f.message]

    assert (said("geo"), said("async")) == ([("geo-scopes", "error")], [])
