"""A strategy as people save it reads like the clean one, or says what is wrong and where."""

import textwrap

import pytest

import psdesc
from tests.generate.helpers import generate_case, message
from tests.support import CORPUS, run_json

CLEAN = """\
runner:
  sync_mode: async
  thread_num: 4
hyper_parameters:
  adam_d2sum: false
  optimizer:
    class: Adam
    learning_rate: 0.000005
table_parameters:
  emb:
    shard_nums: 5
    accessor:
      embedx_threshold: 3
      ctr_accessor_param:
        show_scale: true
"""
TYPO_LINE = 11
PROGRAM = CORPUS / "one_ps/one_slot_async_adam/forward"


@pytest.fixture
def generate(tmp_path):
    def from_text(text):
        path = tmp_path / "stratégie 1.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return generate_case("one_ps/one_slot_async_adam", strategy=path)

    return from_text


def edited(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new)


CHINESE = edited("async", "async  # 异步模式")
SAME = {
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": edited("\n", "\r\n"),
    "cr": edited("\n", "\r"),
    "chinese": CHINESE,
    "trailing spaces": edited("\n", "  \n"),
    "no last newline": CLEAN.rstrip(),
    "document end": CLEAN + "...\n",
    "empty sections": CLEAN + "pslib:\nstat_var_names:\n",
    "a quoted count that PaddleRec converts": edited("4", '"4"'),
    "exponent with a point": edited("0.000005", "5.0e-6"),
    "whole float": edited("thread_num: 4", "thread_num: 4.0"),
    "lower case": edited("Adam", "adam"),
    "tab in a comment": edited("async", "async  # a\tb"),
    "repeated with the same value": CLEAN + "        show_scale: true\n",
    **{word: edited("true", word) for word in ("True", "yes", "1", "on")},
    **{word: edited("false", word) for word in ("FALSE", "no", "0")},
    "dotted": edited(
        "runner:\n  sync_mode: async\n  thread_num", "\nrunner.sync_mode: async\nrunner.thread_num"
    ),
    "anchors": edited(
        "runner:\n  sync_mode: async\n  thread_num: 4",
        "base: &base {sync_mode: geo, thread_num: 4}\nrunner:\n  {<<: *base, sync_mode: async}",
    ),
    "keys of the user's": CLEAN + "my_model: {layers: [400, 400], when: 2024-01-31, list: [{1: 2}]}\n",
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_it_reads_like_the_clean_file(generate, text):
    clean, other = generate(CLEAN), generate(text)
    assert other.files == clean.files
    assert other.findings == clean.findings
    assert [f.line for f in other.findings if f.rule == "unknown-key"] == [TYPO_LINE]


REFUSED_AT_LAUNCH = {
    "ctrl-z": (CLEAN + "\x1a", 16, "Ctrl-Z"),
    "tab after the colon": (edited("class: ", "class:\t"), 7, "tab"),
    "tag": (CLEAN + "mine: !custom x\n", 16, "tag"),
    "empty second document": (CLEAN + "---\n", 16, "second YAML document"),
    "anchor twice": (CLEAN + "a: &x 1\nb: &x 2\n", 17, "anchor"),
    "number as a key": (CLEAN + "mine:\n  101: x\n", 17, "not read as text"),
    "upper case": (edited("async", "ASYNC"), 2, "`async`"),
    "exponent": (edited("0.000005", "5e-6"), 8, "`5.0e-06`"),
    "quoted rate": (edited("0.000005", "'0.000005'"), 8, "`5.0e-06`, without quotes"),
    "quoted table value": (edited("threshold: 3", "threshold: '3'"), 13, "`3`, without quotes"),
    "whole float": (edited("threshold: 3", "threshold: 3.0"), 13, "`3`"),
    "quoted switch": (edited("true", '"true"'), 15, "`true`, without quotes"),
    "one-letter switch": (edited("true", "y"), 15, "`true`"),
    "unknown table type": (CLEAN + "    type: sparse\n", 16, "PS_SPARSE_TABLE"),
    "empty table value": (CLEAN + "        nonclk_coeff:\n", 16, "no value"),
}


@pytest.mark.parametrize(("text", "line", "words"), REFUSED_AT_LAUNCH.values(), ids=REFUSED_AT_LAUNCH)
def test_what_the_launch_refuses_is_read_and_is_an_error(generate, tmp_path, text, line, words):
    assert generate(CLEAN).files == generate(text).files
    (error,) = run_json("validate", *tmp_path.iterdir(), "--program", PROGRAM).errors
    assert error["rule"] in ("loader-refuses", "number-as-text")
    assert (error["line"], words in f"{error['message']} {error['fix']}") == (line, True)


@pytest.mark.parametrize("name", ["upper case", "exponent", "quoted rate", "whole float", "quoted switch"])
def test_the_spelling_in_the_fix_is_right(generate, name):
    text, line, _ = REFUSED_AT_LAUNCH[name]
    (finding,) = (finding for finding in generate(text).findings if finding.line == line)
    lines = text.splitlines()
    lines[line - 1] = f"{lines[line - 1].partition(':')[0]}: {finding.fix.split('`')[1]}"
    assert generate("\n".join(lines)).findings == generate(CLEAN).findings


def test_generate_writes_for_a_number_that_is_text_and_still_judges_it(generate):
    assert generate(edited("0.000005", "5e-6")).passed
    assert not generate(edited("0.000005", "5e1")).passed


def test_without_the_model_only_its_own_numbers_are_in_doubt(tmp_path):
    (tmp_path / "a.yaml").write_text(edited("0.000005", "5e-6").replace("threshold: 3", "threshold: 1e1"))
    findings = psdesc.validate(tmp_path / "a.yaml").findings
    assert [(f.line, f.severity) for f in findings if f.rule == "number-as-text"] == [
        (8, "warning"),
        (13, "error"),
    ]


def test_a_password_of_digits_needs_quotes_and_is_not_shown(generate):
    findings = generate(edited("thread_num: 4", "fs_client: {uri: 'afs://x', passwd: 80417}")).findings
    (error,) = (finding for finding in findings if finding.severity == "error")
    assert ("quotes" in error.fix, "80417" in str(error)) == (True, False)


def indented(section, spaces=2):
    start = CLEAN.index(section)
    return CLEAN[:start] + textwrap.indent(CLEAN[start:], " " * spaces)


MISPLACED = {
    "section too deep": (indented("table_parameters"), "error", 9, "top level"),
    "section much too deep": (indented("table_parameters", 4), "error", 9, "top level"),
    "section too shallow": (CLEAN + "fs_client: {uri: x}\n", "error", 16, "under `runner`"),
    "table without its section": (CLEAN + "other: {shard_num: 4}\n", "error", 16, "`table_parameters`"),
    "rule beside its accessor": (CLEAN + "    embed_sgd_param: {name: x}\n", "error", 16, "emb.accessor`"),
    "section inside the user's own": (CLEAN + "mine:\n  fs_client: {uri: x}\n", "warning", 17, "`runner`"),
    "key too shallow": (CLEAN + "geo_step: 4\n", "warning", 16, "under `runner`"),
    "key too deep": (CLEAN + "      shard_num: 4\n", "warning", 16, "under `table_parameters.emb`"),
}


@pytest.mark.parametrize(("text", "severity", "line", "fix"), MISPLACED.values(), ids=MISPLACED)
def test_a_setting_at_the_wrong_depth_is_told_where_it_belongs(generate, text, severity, line, fix):
    (finding,) = (finding for finding in generate(text).findings if finding.rule == "misplaced-key")
    assert (finding.severity, finding.line, fix in finding.fix) == (severity, line, True)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("etype2files: 'u2i:edges'\nwalk_len: 8\n", "PGLBox"),
        ("runner:\n- name: train\nphase:\n- name: one\n", "PaddleRec 1"),
        ("apiVersion: v1\nkind: Pod\n", "Kubernetes"),
        ("jobs:\n  main: {program: x}\n", "project file"),
        ("colour: blue\n", "not a PaddleRec strategy"),
    ],
)
def test_another_tools_file_is_named(generate, text, named):
    with pytest.raises(psdesc.InputError, match=named) as refusal:
        generate(text)
    assert len(refusal.value.findings) == 1


UNCLEAR = {
    "merge conflict": (
        edited("  thread_num: 4", "<<<<<<< HEAD\n  thread_num: 4\n=======\n>>>>>>> b"),
        3,
        "conflict",
    ),
    "duplicate key": (edited("  thread_num: 4", "  thread_num: 4\n  thread_num: 8"), 4, "on line 3"),
    "duplicate section": (CLEAN + "runner:\n  geo_step: 3\n", 16, "on line 1"),
    "dotted duplicate": (CLEAN + "runner.thread_num: 8\n", 16, "on line 3"),
    "tab": (edited("  thread_num", "\tthread_num"), 3, "tab"),
    "decimal comma": (edited("0.000005", "0,005"), 8, "comma"),
    "octal": (edited("thread_num: 4", "thread_num: 010"), 3, "octal"),
    "fraction": (edited("thread_num: 4", "thread_num: 2.5"), 3, "whole number"),
    "not a number": (edited("0.000005", ".nan"), 8, "a number"),
    "misspelt mode": (edited("async", "asnyc"), 2, "Did you mean `async`"),
    "open quote": (edited("Adam", '"Adam'), 7, "quote"),
    "no-break indentation": (edited("  thread_num", "\xa0\xa0thread_num"), 3, "no-break space"),
    "no-break space": (edited("thread_num: ", "thread_num:\xa0"), 3, "no-break space"),
    "full-width colon": (edited("class: ", "class\uff1a"), 7, "fullwidth colon"),
    "fence": (f"```yaml\n{CLEAN}```\n", 1, "Markdown fence"),
    "second document": (f"{CLEAN}---\nrunner: {{}}\n", 17, "second YAML document"),
    "value for a section": (CLEAN + "pslib: true\n", 16, "keys of its own"),
}


@pytest.mark.parametrize(("text", "line", "cause"), UNCLEAR.values(), ids=UNCLEAR)
def test_what_is_unclear_is_refused_at_its_line(generate, text, line, cause):
    with pytest.raises(psdesc.InputError) as refusal:
        generate(text)
    (error,) = (finding for finding in refusal.value.findings if finding.severity == "error")
    assert (error.file.endswith("stratégie 1.yaml"), error.line) == (True, line)
    assert cause in str(error)


def test_names_that_look_like_numbers_or_dates_stay_text(generate):
    keys = 'dump_fields: ["101", 007, 1e3, no]\n  dump_fields_path: 2024-01-31'
    assert [f.line for f in generate(edited("thread_num: 4", keys)).findings if f.severity == "error"] == [
        3,
        4,
    ]
    trainer = message(generate(edited("thread_num: 4", keys)), "trainer")
    assert (trainer.dump_fields, trainer.dump_fields_path) == (["101", "007", "1e3", "no"], "2024-01-31")


def test_a_tag_runs_no_code(generate, tmp_path):
    tag = f"!!python/object/apply:os.mkdir ['{tmp_path / 'made'}']"
    assert generate(CLEAN + f"mine: {tag}\n").files
    with pytest.raises(psdesc.InputError, match="tagged"):
        generate(edited("Adam", tag))
    assert not (tmp_path / "made").exists()
