import signal

import pytest

import psdesc

ROLES = ["PSERVER", "TRAINER"]


@pytest.mark.paddle
@pytest.mark.parametrize(
    "check",
    [
        *(("judging_leaves_paddle_as_it_is", role) for role in ROLES),
        ("a_rate_of_zero_raises", "TRAINER"),
        ("a_change_since_the_baseline_raises", "PSERVER", 1),
        ("a_change_since_the_baseline_raises", "TRAINER", 2),
        ("it_prints_nothing",),
        ("it_needs_a_job",),
        ("what_paddle_would_refuse_gets_the_right_value",),
        ("an_exception_of_paddles_generator_is_a_finding",),
        ("a_scheduler_that_starts_at_zero_raises",),
        ("a_script_that_edits_the_text_itself_is_judged_on_that",),
        ("an_option_set_on_the_program_is_judged",),
        ("given_descriptors_are_fitted_to_the_rank",),
        ("given_descriptors_are_judged_at_their_lines",),
        ("as_written_keeps_what_the_script_set_on_the_program",),
        ("a_given_trainer_desc_is_run",),
        ("a_baseline_runs_with_the_scripts_password",),
    ],
    ids=lambda check: "-".join(map(str, check)),
)
def test_before_the_role_starts(in_paddle, check):
    in_paddle("attach", *check)


@pytest.mark.paddle
@pytest.mark.slow
@pytest.mark.parametrize(
    "check",
    [
        "paddles_own_sgd_applies_adam",
        "geo_starts_on_given_descriptors",
        "paddles_trainer_runs_our_trainer_desc",
    ],
)
def test_on_real_servers(in_paddle, check):
    in_paddle("cluster", check)


@pytest.mark.paddle
@pytest.mark.slow
def test_the_guard_of_loads_and_the_record_of_saves(in_paddle):
    in_paddle("guard", "loads_and_saves")


@pytest.mark.paddle
@pytest.mark.parametrize("check", ["pslib_takes_other_descriptors", "pslib_as_written"])
def test_pslib(in_paddle, check):
    in_paddle("recorded", check)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "no parameter-server job"),
        ({"descriptors": "folder", "as_written": True}, "as_written"),
        ({"fail_on": "behavior"}, "behaviour"),
        ({"ignore": ["rule-replace"]}, "rule-replaced"),
    ],
)
def test_a_call_that_cannot_run(arguments, words):
    with pytest.raises(psdesc.CannotRunError, match=words):
        psdesc.attach(**arguments)


def test_the_prefix_gives_the_commands_exit_code_and_gives_the_signals_back():
    before = signal.getsignal(signal.SIGTERM)
    assert psdesc.attach_command(["sh", "-c", "exit 7"]) == 7
    assert psdesc.attach_command(["sh", "-c", "kill $$"]) == 128 + signal.SIGTERM
    assert signal.getsignal(signal.SIGTERM) == before
    for command, words in ((["true"], "started no role"), ("python train.py", "list of words")):
        with pytest.raises(psdesc.CannotRunError, match=words):
            psdesc.attach_command(command)
