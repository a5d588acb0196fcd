import pytest

from tests.support import CORPUS, run_process


@pytest.mark.slow
def test_a_folder_that_paddle_dumped_on_its_last_rank_trains():
    case = CORPUS / "one_ps/own_din_async"
    done = run_process("smoke", case / "expected", "--program", case / "program", "--format", "json")
    assert (done.code, done.json["smoke"]["servers"]) == (0, 3), done.stdout
