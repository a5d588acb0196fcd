"""The stand-in model has the tables of the descriptors that it is shaped from."""

import pickle

import pytest

from psdesc._job.descriptors.reader import read_descriptors
from psdesc._model.tables import one_ps_tables, pslib_tables
from psdesc._run.stand_in import stand_in_model
from tests.smoke.networks.training import Trainer
from tests.support import CORPUS


def recorded(suite):
    folders = sorted(path.parent for path in (CORPUS / suite).glob("*/expected/trainer*.prototxt"))
    return [pytest.param(folder, id=folder.parent.name) for folder in dict.fromkeys(folders)]


@pytest.mark.parametrize("folder", recorded("one_ps"))
def test_one_ps_tables_keep_their_ids_names_and_sizes(folder):
    descriptors = read_descriptors(folder)
    groups = one_ps_tables(stand_in_model(descriptors), descriptors.mode)
    tables = [table for table in descriptors.tables if table.kind != "barrier"]
    if len({table.id for table in tables}) < len(tables):
        pytest.skip("Paddle gave two tables one id")
    assert [group.id for group in groups] == [table.id for table in tables]
    for group, table in zip(groups, tables, strict=True):
        if table.kind == "dense":
            assert group.size == table.fea_dim
            assert (group.kind == "data_norm") == (table.dense_rule.name == "summary")
        else:
            assert group.name == table.name
            assert not table.accessor or group.width == table.accessor.pull_width(table.embedx_dim)
    for trainer in descriptors.trainer_descs:
        for use in trainer.message.pull_dense_param.dense_table:
            assert [var.name for var in groups[use.table_id].parameters] == list(use.dense_value_name)


@pytest.mark.parametrize("folder", recorded("pslib"))
def test_pslib_programs_have_the_variables_that_the_trainer_names(folder):
    descriptors = read_descriptors(folder)
    model = stand_in_model(descriptors)
    sizes = {table.id: table.fea_dim for table in descriptors.tables}
    for program, trainer in zip(model.programs, descriptors.trainer_descs, strict=True):
        worker = trainer.message.downpour_param
        outputs = {(lookup.ids, lookup.output) for lookup in program.lookups}
        for use in worker.sparse_table:
            assert outputs >= set(zip(use.sparse_key_name, use.sparse_value_name, strict=True))
            widths = {program.variables[name].shape[-1] for name in use.sparse_value_name}
            assert use.emb_dim < 0 or widths == {use.emb_dim}
        for use in worker.dense_table:
            size = sum(program.variables[name].size for name in use.dense_value_name)
            assert size == sizes.get(use.table_id, size)


def test_multi_task_branches_keep_their_tags():
    model = stand_in_model(read_descriptors(CORPUS / "pslib/multi_task/expected"))
    assert [(group.id, group.tag) for group in pslib_tables(model)[0].dense] == [
        (1, None),
        (2, 7),
        (3, 3),
        (4, -1),
    ]


@pytest.mark.parametrize(
    "case",
    [
        "one_ps/criteo_async",
        "one_ps/data_norm_geo",
        "one_ps/dense_only_async",
        "one_ps/gpubox_defaults",
        "one_ps/heter_light_stage",
        "one_ps/word2vec_geo",
        "pslib/data_norm",
        "pslib/multi_task",
        "pslib/pull_sparse",
        "pslib/two_losses_shared_layer",
    ],
)
def test_it_learns_and_every_dense_value_moves(case):
    model = pickle.loads(pickle.dumps(stand_in_model(read_descriptors(CORPUS / case / "expected"))))
    trainer = Trainer(model.programs[0])
    before, start = trainer.mean_loss(), {name: x.clone() for name, x in trainer.values.items()}
    trainer.train(20, rate=0.05)
    assert trainer.mean_loss() < 0.95 * before
    for name, value in trainer.values.items():
        assert ".batch_" in name or (value != start[name]).all(), name
