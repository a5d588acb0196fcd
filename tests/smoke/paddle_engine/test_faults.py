"""Each way in which Paddle fails becomes a finding that names the process and the cause."""

import shutil

import psutil
import pytest

from psdesc._run.paddle_engine.run import PaddleClusters
from tests.smoke.engine.jobs import BASES, TOO_HIGH_WHEN_MERGED, at_rate, base, errors
from tests.smoke.paddle_engine.runs import edited, on_paddle
from tests.support import CORPUS, read_case

pytestmark = [pytest.mark.paddle, pytest.mark.slow]

RECORDED = {
    "table_class_misspelt": ("smoke-crash", None, "Server 0 was killed by SIGSEGV", "MemorySparseTabel"),
    "field_name_misspelt_on_server": ("smoke-crash", None, "Server 0", "91:24", "embedx_treshold"),
    "trainer_thread_num_zero": ("smoke-crash", None, "Trainer 0 was killed by SIGFPE while training"),
    "embedx_dim_equals_width": ("smoke-crash", "embedx_dim", "6 floats for a row of `emb_item`, which is 5"),
    "sparse_table_missing_on_server": ("smoke-hang", None, "Trainer 0", "300 s", "Server 0", "table_id:1"),
    "geo_barrier_trainer_num_high": ("smoke-hang", "trainer_num", "Trainer 0", "2 trainers of 1"),
    "dense_beta_pow_negative_sqrt": ("smoke-not-finite", "initializers", "`hidden.w_0`"),
    "dense_fea_dim_too_large_2x2": ("smoke-frozen", "dims", "of 93 values of `hidden.w_0` on server 0"),
    "dense_lr_negative": ("smoke-uphill", "initializers", "`hidden.b_0` on server 0"),
    "embedx_threshold_unreachable": ("smoke-frozen", "embedx_threshold", "the embedx of `emb_ad`"),
    "sparse_lr_negative": ("smoke-uphill", "learning_rate", "the embedx of `emb_ad`"),
    "trainer_skips_push_sparse": ("smoke-frozen", "skip_ops", "the embed_w of `emb_ad`"),
    "trainer_skips_send": ("smoke-frozen", "skip_ops", "`hidden.b_0` on server 0"),
}


def assert_found(report, rule, field, *words):
    found = [finding for finding in errors(report) if finding.rule == rule]
    assert found, errors(report)
    assert [word for word in words if word not in found[0].message] == [], found[0].message
    assert field is None or (field in found[0].field and found[0].line)


@pytest.mark.parametrize("name", RECORDED)
def test_a_recorded_fault(name, tmp_path):
    options = base(read_case(CORPUS / "faults" / name)["base"], tmp_path)
    for file in (CORPUS / "faults" / name).glob("*.prototxt"):
        shutil.copy(file, tmp_path)
    assert_found(on_paddle(tmp_path, **options), *RECORDED[name])


def test_copies_that_are_pulled_only_when_a_pass_begins_are_stale(tmp_path):
    report = edited("ctr", tmp_path, ("trainer", "device_num: 1", "device_num: 2"))
    assert [finding.rule for finding in errors(report)] == ["smoke-stale-copy"]


def test_a_sub_block_stops_the_servers():
    case = CORPUS / "one_ps/crash_own_cond_async"
    report = on_paddle(BASES / "async", program=case / "forward", loss=read_case(case)["loss"])
    assert_found(report, "smoke-crash", None, "Server 0 failed while running `minimize`", "sub-block")


def test_geo_cannot_hold_a_sparse_embedding():
    case = CORPUS / "one_ps/data_norm_geo"
    report = on_paddle(case / "expected", program=case / "program")
    assert_found(report, "smoke-crash", None, "Trainer 0", "`sparse_embedding`")


def test_a_server_that_is_killed_is_named_and_not_the_trainer_that_misses_it(tmp_path):
    def kill_a_server(phase, done, total):
        if done == 2:
            (server,) = (each for each in psutil.Process().children(True) if each.name() == "server 1")
            server.kill()

    report = edited("ctr_2x2", tmp_path / "job", on_progress=kill_a_server, steps=20)
    assert_found(report, "smoke-crash", None, "Server 1 was killed by SIGKILL while serving")


def test_a_trainer_that_freezes_after_heap_corruption_has_crashed(tmp_path, monkeypatch):
    """Whether the abort or a deadlock follows is luck, so the test plays glibc's part."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def freeze(phase, done, total):
        if done == 1:
            (trainer,) = (each for each in psutil.Process().children(True) if each.name() == "trainer 0")
            trainer.suspend()
            (log,) = tmp_path.glob("psdesc-run-*/trainer-0.log")
            log.write_text("malloc(): corrupted top size\n")

    report = edited("ctr", tmp_path / "job", on_progress=freeze, steps=20)
    assert_found(report, "smoke-crash", None, "Trainer 0 froze while training: heap corruption")


def test_the_users_own_clipping_runs_and_raises_beside_a_sparse_table():
    case = CORPUS / "one_ps/own_clipped_async"
    report = on_paddle(case / "expected", program=case / "program", servers=2, trainers=2)
    assert_found(report, "smoke-crash", None, "failed while training")


def test_a_rate_that_only_merged_pushes_make_too_high():
    job = at_rate(TOO_HIGH_WHEN_MERGED)
    assert on_paddle(job, steps=20).passed
    assert {finding.rule for finding in errors(on_paddle(job, steps=None))} & {
        "smoke-loss",
        "smoke-not-finite",
    }


@pytest.mark.parametrize(
    ("name", "edit", "finding"),
    [
        (
            "geo",
            ("trainer", r"\Z", 'hogwild_param { skip_ops: "send" }'),
            ("smoke-frozen", None, "in training"),
        ),
        (
            "ctr",
            ("server", "learning_rate: 0.1", "learning_rate: 900"),
            ("smoke-frozen", None, "`weight_bounds`"),
        ),
    ],
    ids=["geo_never_sends", "weights_on_their_bounds"],
)
def test_a_fault_under_which_the_loss_may_fall(name, edit, finding, tmp_path):
    assert_found(edited(name, tmp_path, edit), *finding)


def test_a_model_that_only_single_steps_carry_past_its_start_fails(monkeypatch):
    """Real Paddle runs both starts. Whether a free one diverges is luck, so its last loss is replaced."""
    run, single_steps = PaddleClusters.run, []

    def diverging_when_free(self, plan, on_progress=None):
        single_steps.append(plan.steps)
        trainers = run(self, plan, on_progress)
        if plan.steps == 1:
            trainers[0]["histories"][0]["losses"][-1] = 50.0
        return trainers

    monkeypatch.setattr(PaddleClusters, "run", diverging_when_free)
    report = on_paddle(BASES / "geo", program=BASES / "geo/program", steps=None)
    assert single_steps[0] == 20 and single_steps[-1] == 1
    assert [f.rule for f in report.findings if f.severity == "error"] == ["smoke-loss"]
