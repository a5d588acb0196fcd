"""`validate --data`"""

import gzip

import pytest

import psdesc
from tests.support import run_json
from tests.validate.helpers import BASES

GOOD = "2 3 18446744073709551615 1 7 4 0.1 -2 3e-1 .5 1 0.25"


def check(tmp_path, text, base="async", slots="user,item,x,y", name="part-0"):
    data = tmp_path / name
    data.write_bytes(text if isinstance(text, bytes) else text.encode())
    flags = ["--slots", slots] if slots else []
    return run_json("validate", BASES / base, "--program", BASES / base / "program", "--data", data, *flags)


@pytest.mark.parametrize("text", [f"{GOOD}\n" * 3, f"{GOOD}\r\n", GOOD, f"{GOOD}\xa0\n"])
def test_fitting_data_passes(tmp_path, text):
    done = check(tmp_path, text)
    assert (done.code, done.findings) == (0, [])


@pytest.mark.parametrize(
    ("line", "slot", "words"),
    [
        ("1 3 1 7 3 1 2 3 1 0.5", "x", "is 3, but its shape [-1, 4] takes 4"),
        ("4 0.1 0.2 0.3 0.4 1 3 1 7 1 0.5", "user", "`0.1` is not one"),
        ("0 1 7 4 1 2 3 4 1 0.5", "user", "is 0"),
        ("1 3 1 7 4 1 2 3 4", "y", "ends before"),
        ("1 3 1 7 4 1 2", "x", "only 2 more"),
        ("1 3 1 7 4 1 nan 3 4 1 0.5", "x", "`nan`"),
        ("1 18446744073709551616 1 7 4 1 2 3 4 1 0.5", "user", "64-bit"),
        ("user:3 item:7", "user", "`user:3`"),
        (f"{GOOD} 1 1", None, "2 more after the last"),
        ("", None, "blank"),
        (GOOD.replace(" ", "\xa0", 1), None, "no-break space"),
        (GOOD.replace(" 7 ", "\u30007 "), None, "ideographic space"),
    ],
)
def test_a_misfit_names_its_line_and_slot(tmp_path, line, slot, words):
    done = check(tmp_path, f"{GOOD}\n{line}\n{GOOD}\n")
    (finding,) = done.findings
    assert (done.code, finding["rule"], finding["line"], finding["field"]) == (1, "data-line", 2, slot)
    assert words in finding["message"]


def test_one_mistake_on_many_lines_is_one_finding_and_only_a_sample_is_read(tmp_path):
    (finding,) = check(tmp_path, "1 3 1 7 1 2 1 0.5\n" * 12_000).findings
    assert "9,999 more sampled lines" in finding["message"]


def test_ids_of_a_geo_table_must_be_rows_of_it(tmp_path):
    (finding,) = check(tmp_path, "1 31 3 1 2 3 1 0\n1 32 3 1 2 3 1 0\n", "geo", "word,x,y").errors
    assert (finding["rule"], finding["line"]) == ("data-id-range", 2)


def test_a_feed_that_no_slot_fills(tmp_path):
    (finding,) = check(tmp_path, "1 3 1 7 4 1 2 3 4\n", slots="user,item,x").findings
    assert "`y`" in finding["message"]


@pytest.mark.parametrize("text", [b"", b"\0\1\2"])
def test_an_empty_or_binary_file(tmp_path, text):
    done = check(tmp_path, text)
    assert (done.code, [finding["rule"] for finding in done.findings]) == (1, ["unreadable-file"])


def test_the_order_of_slots_is_never_guessed(tmp_path):
    done = check(tmp_path, GOOD, slots=None)
    assert done.code == 2
    assert "--slots" in done.errors[0]["fix"]


def test_data_needs_a_program(tmp_path):
    with pytest.raises(psdesc.CannotRunError, match="--program"):
        psdesc.validate(BASES / "async", data=tmp_path / "part-0")


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("name", ["part-0", "part-0.gz"])
def test_a_files_suffix_must_agree_with_its_content(tmp_path, name, packed):
    text = f"{GOOD}\n0\n".encode()
    done = check(tmp_path, gzip.compress(text) if packed else text, name=name)
    misnamed = ["loader-refuses"] * (packed != name.endswith(".gz"))
    assert [error["rule"] for error in done.errors] == [*misnamed, "data-line"]
