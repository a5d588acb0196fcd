"""Sound descriptors pass, in every mode and dialect, and the verdict says what was run."""

import dataclasses
import gzip

import pytest
import torch

import psdesc
from psdesc._core.catalog.optimizers import OPTIMIZER_CLASSES, Optimizer
from psdesc._run.smoke import prepare_job
from psdesc._run.torch_engine.run import run_on_torch
from psdesc._run.torch_engine.trainer.optimizers import STATES, descend
from tests.smoke.engine.jobs import BASES, assert_trains, base, edit, generated, statuses
from tests.support import CORPUS, ROOT, run, run_json

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("launcher")]
MOVES = ("dense-moves", "sparse-moves", "copies-follow")


def rules(report, severity):
    return [finding.rule for finding in report.findings if finding.severity == severity]


@pytest.mark.parametrize("seed", [1, 2**32 - 1])
@pytest.mark.parametrize("name", ["async_2x2", "ctr_2x2", "geo_2x2"])
def test_the_recorded_jobs_pass_on_any_seed(name, seed):
    report = psdesc.smoke(
        BASES / name, program=BASES / name / "program", seed=seed, steps=None if seed == 1 else 40
    )
    assert_trains(report, *MOVES)
    assert "smoke-untrained" not in rules(report, "warning")


@pytest.mark.parametrize(
    ("case", "mode", "inferred", "checks"),
    [
        ("one_ps/deepfm_sync_sgd", "sync", True, MOVES),
        ("one_ps/geo_adagrad", "geo", False, MOVES),
        ("one_ps/gpubox_defaults", "gpubox", True, MOVES),
        ("one_ps/heter_light_stage", "heter", True, MOVES),
        ("one_ps/own_heter_trainers_sync", "sync", True, MOVES),
        ("one_ps/data_norm_async", "async", False, MOVES),
        ("one_ps/dense_only_async", "async", False, ["dense-moves"]),
        ("one_ps/frozen", "async", False, ["frozen-stays"]),
        ("one_ps/two_programs_sgd", "async", False, MOVES),
        ("pslib/ctr_use_cvm", "async", True, MOVES),
        ("pslib/ctr_no_use_cvm", "async", True, MOVES),
        ("pslib/accessor_sparse_value", "async", True, MOVES),
        ("pslib/accessor_feature_value", "async", True, MOVES),
        ("pslib/data_norm", "async", True, MOVES),
        ("pslib/join_update", "async", True, MOVES),
        ("pslib/multi_task", "async", True, MOVES),
        ("pslib/pull_sparse", "async", True, MOVES),
    ],
)
def test_modes_and_dialects(case, mode, inferred, checks):
    report = psdesc.smoke(generated(case), validate=False, steps=30)
    assert_trains(report, *checks)
    assert (report.details["smoke"]["mode"], report.details["smoke"]["inferred"]) == (mode, inferred)
    assert ("smoke-sync-mode" in rules(report, "warning")) == (mode == "sync")


@pytest.mark.parametrize("name", ["async", "geo"])
def test_a_hundred_servers_share_two_processes(name, tmp_path):
    job = psdesc.generate(BASES / name / "program", BASES / name / "strategy.yaml", servers=100, trainers=7)
    report = psdesc.smoke(job, steps=20, save=tmp_path / "saved")
    assert_trains(report, *MOVES)
    assert "2 server processes and 2 trainer processes, for 100 servers and 7" in str(report.details)
    dense = max(folder for folder in (tmp_path / "saved").iterdir() if folder.is_dir())
    assert len(list(dense.iterdir())) == 100


@pytest.mark.parametrize("case", ["one_ps/wide_deep_async", "one_ps/geo_adagrad", "pslib/ctr_use_cvm"])
def test_without_a_program_a_stand_in_is_trained(case):
    report = psdesc.smoke(CORPUS / case / "expected", steps=20)
    assert_trains(report, *MOVES)
    assert report.details["smoke"]["stand_in"]
    assert any("stand-in" in finding.message for finding in report.findings)


@pytest.mark.parametrize("kept", ["fleet", "trainer"])
def test_one_downpour_file_is_enough(kept):
    folder = CORPUS / "pslib/ctr_use_cvm"
    report = psdesc.smoke(folder / f"expected/{kept}.prototxt", program=folder / "program", steps=20)
    assert_trains(report, *MOVES)


def test_a_rate_too_small_for_large_weights_is_no_fault(tmp_path):
    """PSLib's default first step is below the float32 spacing at 1, where a norm's scale starts."""
    generated("pslib/data_norm", {"runner": {"dialect": "pslib"}, "pslib": {"use_cvm": True}}, out=tmp_path)
    assert_trains(psdesc.smoke(tmp_path, program=CORPUS / "pslib/data_norm/program", steps=20), *MOVES)


def test_an_unused_table_is_a_warning(tmp_path):
    table = r"(    downpour_table_param {\n      table_id: )0(\n.*?\n    }\n)"
    options = base("ctr", tmp_path, ("server", table, r"\g<0>\g<1>9\2"))
    report = psdesc.smoke(tmp_path, validate=False, steps=10, **options)
    assert report.passed
    assert [f.message for f in report.findings if f.severity == "warning"] == [
        "No program uses table `emb_ad` (id 9)."
    ]


def test_a_threshold_that_only_a_longer_run_reaches_is_a_warning(tmp_path):
    options = base("ctr", tmp_path)
    edit(tmp_path, ("server worker", "embedx_threshold: 2", "embedx_threshold: 200"))
    report = psdesc.smoke(tmp_path, validate=False, steps=10, **options)
    assert report.passed
    assert any("reached `embedx_threshold`" in f.message for f in report.findings if f.severity == "warning")


def test_a_run_depends_on_its_seed_alone():
    def losses(seed):
        report = psdesc.smoke(BASES / "async_2x2", program=BASES / "async_2x2/program", seed=seed, steps=8)
        return report.details["smoke"]["losses"]

    assert losses(3) == losses(3) != losses(4)


def test_the_number_of_servers_does_not_change_training():
    def losses(servers):
        job = psdesc.generate(BASES / "ctr/program", BASES / "ctr/strategy.yaml", servers=servers)
        return psdesc.smoke(job, steps=8).details["smoke"]["losses"]

    assert losses(5) == pytest.approx(losses(1), rel=1e-6)


def test_sync_mode_steps_by_the_mean_gradient():
    """Two trainers on the same samples must then train exactly as one does."""

    def losses(trainers):
        strategy = {
            "runner": {"sync_mode": "sync"},
            "hyper_parameters": {"optimizer": {"class": "SGD", "learning_rate": 0.1}},
        }
        job = prepare_job(generated("one_ps/dense_only_async", strategy, trainers=trainers), steps=6)
        return run_on_torch(dataclasses.replace(job, data=(OneBatch(job.data[0].batch(64, 0)),)), None).losses

    assert losses(2) == pytest.approx(losses(1), rel=1e-5)


@dataclasses.dataclass
class OneBatch:
    samples: dict

    def batch(self, size, index):
        return self.samples


@pytest.mark.parametrize("name", sorted(set(OPTIMIZER_CLASSES) - {"Lamb"}))
def test_trainer_side_optimizers_agree_with_torchs(name):
    options = {"Momentum": {"momentum": 0.9}, "Adagrad": {"eps": 1e-6}, "Adadelta": {"rho": 0.95}}
    options["RMSProp"] = {"alpha": 0.95, "eps": 1e-6}
    kind = getattr(torch.optim, {"Momentum": "SGD", "RMSProp": "RMSprop"}.get(name, name))
    ours, theirs = torch.ones(4), torch.ones(4, requires_grad=True)
    state, reference = torch.zeros(STATES, 4), kind([theirs], lr=0.1, **options.get(name, {}))
    for step in range(1, 6):
        theirs.grad = torch.tensor([1.0, -2.0, 3.0 - step * 1.3, 0.5 * step])
        descend(Optimizer(kind=name.lower(), learning_rate=0.1), step, ours, state, theirs.grad.clone())
        reference.step()
    torch.testing.assert_close(ours, theirs.detach(), rtol=1e-4, atol=1e-4)


def test_the_users_own_data_is_trained(tmp_path):
    lines = [f"1 {2**64 - 1 - i % 5} 1 {i % 3 + 1} 4 0.1 {i % 2} 0.3 0 1 {i % 5 / 4}\n" for i in range(40)]
    (tmp_path / "part 0").write_text("".join(lines))
    flags = ["--program", BASES / "async/program", "--data", tmp_path / "part 0", "--steps", 10]
    done = run_json(
        "smoke", BASES / "async", *flags, "--slots", "user,item,x,y", "--save", tmp_path / "saved"
    )
    assert done.code == 0, done.stdout
    rows = b"".join(gzip.decompress(file.read_bytes()) for file in (tmp_path / "saved/001").iterdir())
    assert sorted(int(line.split()[0]) for line in rows.splitlines()) == list(range(2**64 - 5, 2**64))
    unordered = run_json("smoke", BASES / "async", *flags)
    assert (unordered.code, "--slots" in unordered.errors[0]["fix"]) == (2, True)


def test_the_command_prints_each_check_and_the_curve():
    done = run("smoke", BASES / "geo", "--program", BASES / "geo/program", "--steps", 10, "--device", "cpu")
    assert done.code == 0
    for words in ("torch engine on cpu, geo", "passed   loss-falls", "passed   resume", "over 10 steps"):
        assert words in done.stdout


def test_progress_is_reported():
    seen = []
    report = psdesc.smoke(BASES / "geo", steps=5, on_progress=lambda *each: seen.append(each))
    assert [each for each in seen if each[0] == "training"] == [("training", step, 5) for step in range(1, 6)]
    assert report.details["smoke"]["examples_per_s"] > 0
    assert statuses(report)["frozen-stays"] == "skipped"


def test_without_a_path_the_projects_jobs_are_trained():
    names = ["downpour_use_cvm", "downpour_opt"]
    done = run_json(
        "smoke", "--project", ROOT / "psdesc.yaml", *(f"--job={name}" for name in names), "--steps", 15
    )
    assert done.code == 0, done.stdout
    assert {name: len(job["smoke"]["losses"]) for name, job in done.json["jobs"].items()} == dict.fromkeys(
        names, 15
    )
