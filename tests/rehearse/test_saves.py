"""Saves that are loaded back, and launches that only infer."""

from pathlib import Path

import pytest

import psdesc
from tests.rehearse.jobs import assert_said, ending_with, lay_out

pytestmark = [pytest.mark.paddle, pytest.mark.slow]

SAVES = """
train(dataset)
fleet.save_persistables(executor, "unfinished")
Path("unfinished").rename("latest")
fleet.save_inference_model(executor, "serving", ["click", "shopper", "product"], [loss])
fleet.save_inference_model(executor, "delta", ["click", "shopper", "product"], [loss], mode=1)
Path("one table/000").mkdir(parents=True)  # Paddle then saves there, and loads nothing
fleet.save_one_table(0, "one table", 0)
train(dataset)
fleet.stop_worker()
Path("data").rename("consumed")
"""


def test_each_kind_of_save_is_loaded_into_fresh_servers(python):
    lay_out(Path())
    ending_with(SAVES)
    # An error that is ignored must not hide this one.
    Path("wanted.yaml").write_text(Path("config.yaml").read_text().replace("shard_num: 4", "shard_num: 6"))
    report = psdesc.rehearse(
        [python, "train.py"], servers=2, strategy="wanted.yaml", ignore=["setting-not-passed"]
    )
    assert_said(
        report,
        r"error launch-save <fleet.save_one_table.*rows that were compared differ.*spaces",
        "note launch-data-sampled .*was gone",
    )
    assert report.details["launch"]["loaded_back"] == ["unfinished", "serving", "delta", "one table"]


INFERRING = """
import numpy
fleet.save_persistables(executor, "model")
weight = paddle.static.global_scope().find_var("fc_0.w_0").get_tensor()
weight.set(numpy.array(weight) + 1, paddle.CPUPlace())
LOAD
INFER
fleet.stop_worker()
"""
LOAD = "fleet.load_model('model', 0)"
FROM_DATASET = "executor.infer_from_dataset(program, dataset)"
ONES = "{name: numpy.ones((2, 1), 'int64') for name in ('shopper', 'product')}"
FROM_FEEDS = f"executor.run(program._prune_with_input(['shopper', 'product'], hidden), {ONES}, [hidden.name])"


@pytest.mark.parametrize(
    ("load", "infer", "expected"),
    [
        (LOAD, FROM_DATASET, []),
        (LOAD, FROM_FEEDS, ["error launch-load <executor.run.*had before the load"]),
        ("", FROM_DATASET, ["error launch-no-data <executor.infer.*neither trains nor loads"]),
    ],
    ids=["arrived", "stale", "no load"],
)
def test_a_job_that_only_infers_passes_if_the_model_arrived(python, load, infer, expected):
    lay_out(Path())
    ending_with(INFERRING.replace("LOAD", load).replace("INFER", infer))
    assert_said(psdesc.rehearse([python, "train.py"]), *expected)
