"""For a reader, one line's changes are one finding."""

import pytest

from tests.support import run, run_json


@pytest.mark.parametrize(
    ("form", "finding"), [("text", "  --> "), ("markdown", "  - At "), ("html", "<article")]
)
def test_changes_are_grouped_by_their_line_with_the_gravest_first(form, finding, project):
    project.edit("ads.yaml", "learning_rate: 0.001", "learning_rate: 0.002")
    project.edit("ads.yaml", "shard_num: 10", "shard_num: 12")
    changes = run_json("diff").findings
    assert len(changes) > 2
    assert len({change["line"] for change in changes}) == 2
    printed = run("diff", "--format", form).stdout
    assert printed.count(finding) == 2
    assert "2 errors" in printed
    assert (
        printed.index("breaks-checkpoint") < printed.index("changes-behaviour") < printed.index("no-effect")
    )
    assert printed.count("0.002") >= len(changes) - 1


def test_a_break_comes_with_its_migration_where_there_is_one(project):
    project.edit("ads.yaml", "shard_num: 10", "shard_num: 12")
    project.edit("news.yaml", "  use_cvm: true\n", "  use_cvm: true\n  emb: {sparse_shard_num: 7}\n")
    fixes = {f["job"]: f["fix"] for f in run_json("diff").findings if f["rule"] == "breaks-checkpoint"}
    assert "`psdesc migrate CHECKPOINT --from baselines/ads --job ads --out MIGRATED`" in fixes["ads"]
    assert "migrate" not in fixes["news"]
