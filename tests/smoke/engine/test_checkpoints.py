"""`--save` and `--load`."""

import gzip
import itertools
import shutil
from dataclasses import replace

import pytest

import psdesc
from psdesc._checkpoint.folder import RECORD_FILE, SIDE_FILE
from psdesc._run.smoke import prepare_job
from psdesc._run.torch_engine.trainer import checkpoint_files
from tests.smoke.engine.jobs import BASES, base, edit, errors, generated, run_in_this_process, statuses
from tests.support import CORPUS, run_json

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("launcher")]


def train(name, **options):
    return psdesc.smoke(BASES / name, program=BASES / name / "program", **{"steps": 20, **options})


def losses(report):
    return report.details["smoke"]["losses"]


@pytest.fixture(scope="module")
def saved(launcher, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "model"
    assert train("async_2x2", save=folder).passed
    return folder


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "model")


def test_the_files_are_paddles(saved):
    assert sorted(entry.name for entry in saved.iterdir()) == ["000", "001", "002", RECORD_FILE, SIDE_FILE]
    assert sorted(f.name for f in (saved / "000").iterdir()) == [
        f"part-{n // 5:03d}-{n:05d}.gz" for n in range(10)
    ]
    dense = [gzip.decompress(file.read_bytes()).splitlines() for file in sorted((saved / "002").iterdir())]
    assert [len(lines) for lines in dense] == [77, 76]
    assert {len(line.split()) for lines in dense for line in lines} == {3}


def test_the_checkpoint_carries_its_job(saved, tmp_path):
    report = psdesc.inspect(saved)
    assert (report.findings, report.details["record"]) == ((), {"written_by": "smoke", "save_mode": 0})
    assert psdesc.migrate(saved, new=saved, out=tmp_path / "out").details["verification"]["verified"]


@pytest.mark.parametrize("change", ["by attach", "without state", "other bytes", "another file", "no record"])
def test_a_record_alone_lets_nothing_be_replaced(change, copy):
    record, part = copy / RECORD_FILE, copy / "002/part-000.gz"
    if change == "by attach":
        record.write_text(record.read_text().replace('"written_by": "smoke"', '"written_by": "attach"'))
    elif change == "without state":
        (copy / SIDE_FILE).unlink()
    elif change == "other bytes":
        part.write_bytes(part.read_bytes()[:4] + b"\1" + part.read_bytes()[5:])
    elif change == "another file":
        (copy / "notes.txt").write_text("mine")
    else:
        record.write_text("{")
    with pytest.raises(psdesc.CannotRunError, match="a smoke run did not save it"):
        train("async_2x2", save=copy)


@pytest.mark.parametrize("name", ["async", "geo"])
def test_a_loaded_run_goes_on_where_another_cluster_stopped(name, tmp_path):
    first = train(name, save=tmp_path / "model", steps=39)
    second = train(f"{name}_2x2", load=tmp_path / "model")
    assert second.passed
    assert losses(second)[0] < losses(first)[0] / 5


def test_a_loaded_model_is_measured_against_an_untrained_one(saved):
    job = prepare_job(BASES / "async_2x2", program=BASES / "async_2x2/program", steps=2)
    cold, warm = run_in_this_process(job), run_in_this_process(replace(job, load=saved))
    assert warm.histories[0].guess == pytest.approx(cold.histories[0].guess)
    assert warm.loss_before < cold.loss_before / 5


def test_paddles_files_alone_load(copy):
    (copy / SIDE_FILE).unlink()
    assert losses(train("async_2x2", load=copy))[0] < losses(train("async_2x2", steps=1))[0] / 5


def test_a_checkpoint_that_paddle_saved_loads(tmp_path):
    folder = CORPUS / "checkpoints/two_servers"
    for role in ("server", "worker"):
        shutil.copy(folder / "server.prototxt", tmp_path / f"{role}.prototxt")
    report = psdesc.smoke(tmp_path, load=folder / "model", save=tmp_path / "again", steps=20, validate=False)
    assert report.passed

    def rows(model):
        return {
            line
            for file in (model / "000").iterdir()
            for line in gzip.decompress(file.read_bytes()).splitlines()
        }

    assert rows(folder / "model") < rows(tmp_path / "again")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-9], "damaged or cut short"),
        (lambda data: b"", "damaged or cut short"),
        (lambda data: data.replace(b"state 1", b"state 2", 1), "format version 2"),
    ],
)
def test_a_bad_side_file_is_refused(copy, damage, words):
    (copy / SIDE_FILE).write_bytes(damage((copy / SIDE_FILE).read_bytes()))
    with pytest.raises(psdesc.InputError, match=words):
        train("async_2x2", load=copy)


def test_a_side_file_of_other_tables_is_refused(copy):
    (copy / RECORD_FILE).unlink()
    (copy / "002/part-001.gz").write_bytes(gzip.compress(b"0 0 0\n" * 76))
    with pytest.raises(psdesc.InputError, match="have changed since"):
        train("async_2x2", load=copy)


@pytest.mark.parametrize(
    ("pattern", "replacement", "words"),
    [
        ("shard_num: 10", "shard_num: 12", "holds 10 files"),
        (
            'embedx_sgd_param {\n +name: "SparseAdamSGDRule"',
            'embedx_sgd_param { name: "StdAdaGradSGDRule"',
            "values after its key",
        ),
    ],
)
def test_a_checkpoint_of_other_descriptors_is_refused_without_validation_too(
    saved, pattern, replacement, words, tmp_path
):
    options = base("async_2x2", tmp_path)
    edit(tmp_path, ("server worker", pattern, replacement))
    with pytest.raises(psdesc.InputError, match=words):
        psdesc.smoke(tmp_path, load=saved, validate=False, steps=10, **options)


def test_a_failed_run_leaves_the_old_checkpoint(copy, tmp_path):
    before = {file: file.read_bytes() for file in copy.rglob("*") if file.is_file()}
    options = base("async", tmp_path / "job", ("server", " learning_rate: 0.05", " learning_rate: 0"))
    assert not psdesc.smoke(tmp_path / "job", save=copy, validate=False, steps=3, **options).passed
    assert {file: file.read_bytes() for file in copy.rglob("*") if file.is_file()} == before
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["job", "model"]


def test_a_checkpoint_may_replace_the_one_that_it_started_from(copy):
    before = (copy / "002/part-000.gz").read_bytes()
    assert train("async_2x2", load=copy, save=copy).passed
    assert (copy / "002/part-000.gz").read_bytes() != before


def test_nothing_but_a_checkpoint_is_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    done = run_json("smoke", BASES / "async", "--save", tmp_path)
    assert (done.code, (tmp_path / "notes.txt").read_text()) == (2, "mine")
    assert run_json("smoke", BASES / "async", "--load", tmp_path).code == 2


def test_state_that_a_checkpoint_drops_fails_the_resume_check(tmp_path):
    """A server saves only the params that are as long as `Param`."""
    options = base("async", tmp_path, ("server", r"dims: 153\s+dims: 153", "dims: 153 dims: 200"))
    report = psdesc.smoke(tmp_path, validate=False, steps=10, **options)
    assert (statuses(report)["save-load"], statuses(report)["resume"]) == ("passed", "failed")
    assert [finding.rule for finding in errors(report)] == ["smoke-checkpoint"]


@pytest.mark.parametrize(
    ("most", "saves", "sampled"), [(80, False, False), (79, False, True), (79, True, False)]
)
def test_a_large_checkpoint_is_sampled_unless_it_is_saved_again(copy, most, saves, sampled, monkeypatch):
    (copy / SIDE_FILE).unlink()
    for folder in ("000", "001"):
        for shard, part in enumerate(sorted((copy / folder).iterdir())):
            width = max(map(len, saved_numbers(copy / folder))) - 1
            lines = (f"{shard + 10 * n}{' 1' * width}\n" for n in range(4))
            part.write_bytes(gzip.compress("".join(lines).encode()))
    monkeypatch.setattr(checkpoint_files, "LOADED_ROWS", most)
    job = prepare_job(BASES / "async_2x2", program=BASES / "async_2x2/program", steps=2, load=copy)
    job = replace(job, save=copy.parent / "again" if saves else None)
    pieces = checkpoint_files.CheckpointFiles(job, copy, []).checkpoint().tables
    assert sum(len(saved["keys"]) for _, saved in pieces if "keys" in saved) == (60 if sampled else 80)
    if not saves:
        assert any("sampled" in text for text in run_in_this_process(job).assumptions) == sampled


def saved_numbers(folder):
    files = sorted(folder.iterdir())
    lines = (line for file in files for line in gzip.decompress(file.read_bytes()).splitlines())
    return [[float(word) for word in line.split()] for line in lines]


@pytest.mark.parametrize("case", ["pslib/ctr_use_cvm", "pslib/ctr_no_use_cvm"])
def test_downpour_pushes_each_ids_slot_show_and_click(case, tmp_path):
    job = prepare_job(generated(case, trainers=1), steps=5)
    assert psdesc.smoke(generated(case, trainers=1), steps=5, save=tmp_path / "model").passed
    expected = {}
    for batch in (job.data[0].batch(job.batch_size, step) for step in range(5)):
        for slot in filter(str.isdecimal, batch):
            ids = iter(batch[slot].values)
            for count, click in zip(batch[slot].lengths, batch["click"].values, strict=True):
                for key in itertools.islice(ids, count):
                    _, shows, clicks = expected.get(float(key), (0, 0, 0))
                    expected[float(key)] = (int(slot), shows + 1, clicks + click)
    rows = saved_numbers(tmp_path / "model/000")
    assert {key: (slot, show, click) for key, slot, _, _, show, click, *_ in rows} == expected


@pytest.mark.parametrize(("epsilon", "per_step"), [(-1, 64), (0.0001, 1)])
def test_scale_datanorm_counts_a_batch_as_one_sample(epsilon, per_step, tmp_path):
    strategy = {"runner": {"dialect": "pslib"}, "pslib": {"use_cvm": True, "scale_datanorm": epsilon}}
    assert psdesc.smoke(generated("pslib/data_norm", strategy), steps=5, save=tmp_path / "model").passed
    (first_batch_size,), *_ = saved_numbers(tmp_path / "model/002")
    assert first_batch_size == pytest.approx(1e4 + 2 * 5 * per_step, abs=0.5)
