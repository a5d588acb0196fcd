"""What a network says about a program or data that it cannot run."""

from dataclasses import replace

import pytest

import psdesc
from psdesc._model.data_files import read_data
from psdesc._model.reader import read_model
from psdesc._run.data.batches import file_data
from psdesc._run.networks import build_network
from tests.smoke.networks.training import CPU, Trainer, served_tables
from tests.support import CORPUS

CRITEO, MINIMAL = CORPUS / "one_ps/criteo_async/program", CORPUS / "pslib/ctr_use_cvm/program"
SLOTS = ["click", "show", "101", "102", "103"]


def with_op_renamed(old, new):
    (program,) = read_model(CRITEO).programs
    ops = [replace(op, type=new) if op.type == old else op for op in program.blocks[0].ops]
    return replace(program, blocks=[program.blocks[0]._replace(ops=ops)])


def test_an_unknown_operator_is_named_at_its_line():
    with pytest.raises(
        psdesc.CannotRunError, match=r"criteo_dnn\.py:24: .* no `fused_relu` operator"
    ) as caught:
        Trainer(with_op_renamed("relu", "fused_relu"))
    assert caught.value.exit_code == 2


def test_an_unknown_operator_that_the_loss_does_not_need_is_left_out():
    assert Trainer(with_op_renamed("auc", "custom_metric")).mean_loss() > 0


def test_skip_ops_match_by_substring():
    (program,) = read_model(CRITEO).programs
    with pytest.raises(psdesc.InputError, match="`elu` matches the `relu` operator"):
        Trainer(program, skip_ops=["elu"])
    trainer = Trainer(program, skip_ops=["lookup_table", "relu_grad"])
    trainer.loss(0).backward()
    last_layer = [(2,), (8, 2)]
    assert sorted(x.shape for x in trainer.values.values() if x.grad is not None) == last_layer


def data_of(text, tmp_path, slots=SLOTS):
    model = read_model(MINIMAL, slots=slots)
    (tmp_path / "data.txt").write_text(text)
    return model.programs[0], file_data(read_data(tmp_path / "data.txt", limit=100), model, model.programs[0])


def test_a_files_samples_come_in_order_and_wrap_around(tmp_path):
    program, data = data_of(f"1 0 1 1 2 7 8 1 9 1 {2**64 - 1}\n1 1 1 1 1 5 1 6 1 4\n", tmp_path)
    feeds = build_network(program, served_tables(program)).feeds(data.batch(3, 1), CPU)
    assert (feeds["101"].values.tolist(), feeds["101"].lengths.tolist()) == ([[5], [7], [8], [5]], [1, 2, 1])
    assert feeds["103"].values.tolist() == [[4], [-1], [4]]


def test_a_bad_line_is_named(tmp_path):
    with pytest.raises(psdesc.InputError, match=r"data\.txt:2"):
        data_of("1 0 1 1 1 7 1 9 1 3\n1 0 1 1 1 7\n", tmp_path)


@pytest.mark.parametrize(("slots", "words"), [((), "needs the order of the feeds"), (SLOTS[:4], "`103`")])
def test_data_needs_every_slot(slots, words, tmp_path):
    with pytest.raises(psdesc.CannotRunError, match=words):
        data_of("1 0\n", tmp_path, slots)
