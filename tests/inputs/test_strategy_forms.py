"""A strategy as people save it reads like the clean one, or says what is wrong and where."""

import pytest

import psdesc
from tests.generate.helpers import generate_case, message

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
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "crlf": edited("\n", "\r\n"),
    "cr": edited("\n", "\r"),
    "chinese": CHINESE,
    "gbk": CHINESE.encode("gbk"),
    "trailing spaces": edited("\n", "  \n"),
    "no last newline": CLEAN.rstrip(),
    "document end": CLEAN + "...\n",
    "empty sections": CLEAN + "pslib:\nstat_var_names:\n",
    "quoted numbers": edited("4", '"4"').replace("0.000005", "'0.000005'"),
    "exponent": edited("0.000005", "5e-6"),
    "whole float": edited("thread_num: 4", "thread_num: 4.0"),
    "upper case": edited("async", "ASYNC"),
    "lower case": edited("Adam", "adam"),
    "tab after the colon": edited("class: ", "class:\t"),
    "repeated with the same value": CLEAN + "        show_scale: true\n",
    **{word: edited("true", word) for word in ("True", "yes", "1", "on", '"true"')},
    **{word: edited("false", word) for word in ("FALSE", "no", "0")},
    "dotted": edited(
        "runner:\n  sync_mode: async\n  thread_num", "\nrunner.sync_mode: async\nrunner.thread_num"
    ),
    "anchors": edited(
        "runner:\n  sync_mode: async\n  thread_num: 4",
        "base: &base {sync_mode: geo, thread_num: 4}\nrunner:\n  {<<: *base, sync_mode: async}",
    ),
    "keys of the user's": CLEAN + "my_model: {layers: [400, 400], when: 2024-01-31, tag: !custom x}\n",
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_it_reads_like_the_clean_file(generate, text):
    clean, other = generate(CLEAN), generate(text)
    assert other.files == clean.files
    assert other.findings == clean.findings
    assert [f.line for f in other.findings if f.rule == "unknown-key"] == [TYPO_LINE]


UNCLEAR = {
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
    trainer = message(generate(edited("thread_num: 4", keys)), "trainer")
    assert (trainer.dump_fields, trainer.dump_fields_path) == (["101", "007", "1e3", "no"], "2024-01-31")


def test_a_tag_runs_no_code(generate, tmp_path):
    tag = f"!!python/object/apply:os.mkdir ['{tmp_path / 'made'}']"
    assert generate(CLEAN + f"mine: {tag}\n").passed
    with pytest.raises(psdesc.InputError, match="tagged"):
        generate(edited("Adam", tag))
    assert not (tmp_path / "made").exists()
