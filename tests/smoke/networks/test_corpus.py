"""Every recorded model runs in torch, on synthetic data that it can learn."""

import functools
from pathlib import Path

import pytest
import torch

import psdesc
from psdesc._model.reader import read_model
from psdesc._run.data.synthetic import synthetic_data
from tests.smoke.networks.training import Trainer
from tests.support import CORPUS, loss_flags, read_case

FOLDERS = {
    Path(read_case(folder.parent)["model"]).stem: folder
    for suite in ("one_ps", "pslib")
    for folder in sorted((CORPUS / suite).glob("*/forward"), reverse=True)
}
READS_A_WHOLE_TABLE = "own_tied_output"
MODELS = sorted(FOLDERS.keys() - {READS_A_WHOLE_TABLE})


@functools.cache
def programs_of(name):
    folder = FOLDERS[name]
    return read_model(folder, losses=loss_flags(read_case(folder.parent))[1::2]).programs


@pytest.mark.parametrize("name", MODELS)
def test_the_loss_falls(name):
    for program in programs_of(name):
        trainer = Trainer(program)
        before = trainer.mean_loss()
        trainer.train(25)
        # The student's loss ends at the teacher's entropy, which is near where it starts.
        assert trainer.mean_loss() < (0.99 if name == "own_distilled" else 0.85) * before


@pytest.mark.parametrize("name", ["criteo_dnn", "own_din", "own_recurrent", "slot_dnn_cvm", "word2vec"])
@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_a_gpu_computes_what_the_cpu_computes(name):
    losses = []
    for device in ("cpu", "cuda"):
        trainer = Trainer(programs_of(name)[0], device=torch.device(device))
        trainer.train(3)
        losses.append(trainer.mean_loss())
    assert losses[1] == pytest.approx(losses[0], rel=1e-2)


def test_a_model_that_reads_a_whole_sparse_table_is_refused_at_its_line():
    with pytest.raises(psdesc.CannotRunError, match=r"own_tied_output\.py:11: .* the whole of `items`"):
        Trainer(programs_of(READS_A_WHOLE_TABLE)[0])


def test_all_slots_are_looked_up_in_one_request():
    trainer = Trainer(programs_of("criteo_dnn")[0])
    trainer.loss(0)
    assert trainer.requests == 1


def test_metrics_are_pruned():
    (program,) = programs_of("criteo_dnn")
    auc = next(op for op in program.forward_ops if op.type == "auc")
    assert Trainer(program).values.keys().isdisjoint(auc.input_names)


@pytest.mark.parametrize("version", ["1.8.5", "2.6.2", "3.3.1"])
def test_programs_of_each_paddle_version_run_without_their_startup_program(version):
    (program,) = read_model(CORPUS / f"programs/paddle-{version}/program/main.pb").programs
    trainer = Trainer(program)
    before = trainer.mean_loss()
    trainer.train(25)
    assert trainer.mean_loss() < 0.85 * before


def test_a_batch_depends_on_the_seed_and_its_index_alone():
    (program,) = programs_of("slot_dnn_cvm")
    used = synthetic_data(program, 1)
    first = used.batch(8, 0)
    assert used.batch(8, 5) == synthetic_data(program, 1).batch(8, 5) != first
    assert first != synthetic_data(program, 2).batch(8, 0)


def test_ragged_feeds_vary_in_length():
    values, lengths = synthetic_data(programs_of("slot_dnn_cvm")[0], 0).batch(64, 0)["2"]
    assert (len(lengths), sum(lengths), set(lengths)) == (64, len(values), {1, 2, 3})


def test_ids_use_64_bits_unless_trainers_hold_the_rows():
    (program,) = programs_of("criteo_dnn")
    assert max(synthetic_data(program, 0).batch(64, 0)["C1"].values) > 2**60
    assert max(synthetic_data(program, 0, within_rows=True).batch(64, 0)["C1"].values) < 100001
