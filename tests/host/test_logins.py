"""A login, planted in every string field, reaches no report and no baseline."""

import shutil
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import psdesc
from psdesc._cli.report.formats import FORMATS, render
from psdesc._cli.report.outcome import Outcome
from psdesc._core.logins import output_without_logins
from psdesc._core.schema.messages import is_repeated
from psdesc._core.schema.printer import to_text
from psdesc._job.descriptors.reader import parse_document
from tests.support import CORPUS, ROOT, run

SECRET = "made0up0secret"
FORMS = (
    "afs://team:{}@example:9/models",
    "hadoop fs -D hadoop.job.ugi=team,{} -cat",
    "curl -u team:{} example",
    "tool --password {} --fast",
    "https://example/get?token={}",
    "hadoop -Dfs.s3a.secret.key={}",
)
# The last part is longer than what a message quotes of a value.
LOGINS = st.builds(
    lambda form, tail: form.format(SECRET + tail),
    st.sampled_from(FORMS),
    st.text("ab/@:,=%$!", max_size=6) | st.just("x" * 300),
)


def string_fields(message, path=()):
    """Of every kind of block, set or not."""
    for field in message.DESCRIPTOR.fields:
        if field.type == field.TYPE_STRING and field.name != "fleet_desc":
            yield (*path, field.name)
        elif field.message_type and len(path) < 7 and field.name != "program_desc":
            content = getattr(message, field.name)
            blocks = content if is_repeated(field) else [content]
            for index, block in enumerate(blocks[:2]):
                yield from string_fields(block, (*path, (field.name, index if is_repeated(field) else None)))


def planted(file, path, login):
    message = block = parse_document(file.read_bytes(), file.name).message
    for name, index in path[:-1]:
        block = getattr(block, name) if index is None else getattr(block, name)[index]
    if is_repeated(block.DESCRIPTOR.fields_by_name[path[-1]]):
        getattr(block, path[-1]).append(login)
    else:
        setattr(block, path[-1], login)
    return to_text(message)


def in_every_format(call, formats):
    try:
        report = call()
    except psdesc.PsdescError as error:
        report = psdesc.Report(findings=error.findings)
    return repr(report) + "".join(render(Outcome(command="any", report=report), name) for name in formats)


@pytest.mark.parametrize(
    "name", ["criteo_geo/server", "criteo_geo/trainer", "downpour_use_cvm/fleet", "downpour_use_cvm/trainer"]
)
@settings(max_examples=1, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(logins=st.lists(LOGINS, min_size=23, max_size=23, unique=True))
def test_no_report_shows_a_login_from_any_field(name, tmp_path_factory, logins):
    clean = ROOT / f"baselines/{name}.prototxt"
    folder = shutil.copytree(clean.parent, tmp_path_factory.mktemp("job") / "new")
    paths = list(string_fields(parse_document(clean.read_bytes(), clean.name).message))
    assert len(paths) > 15
    for number, path in enumerate(paths):
        (folder / clean.name).write_text(planted(clean, path, logins[number % len(logins)]))
        # All formats draw on the report and its source lines, which `text` shows. The others take turns.
        formats = ("text", list(FORMATS)[number % len(FORMATS)])
        shown = in_every_format(lambda: psdesc.validate(folder), formats)
        shown += in_every_format(lambda: psdesc.diff(clean.parent, folder), formats)
        shown += in_every_format(lambda: psdesc.explain(str(folder)), ())
        assert SECRET not in shown, path


def write_project(login, user="team"):
    program = CORPUS / "one_ps/criteo_async/program"
    Path("psdesc.yaml").write_text(f"jobs: {{job: {{program: {program}, strategy: strategy.yaml}}}}")
    Path("strategy.yaml").write_text(f"""
runner:
  sync_mode: async
  dump_fields_path: "{login}"
  fs_client:
    uri: "{login}"
    user: "{user}"
    hadoop_bin: "{login}"
hyper_parameters: {{optimizer: {{class: Adam, learning_rate: 0.01}}}}
table_parameters:
  embedding: {{accessor: {{table_accessor_save_param: {{num: 1, param: 1, converter: "{login}"}}}}}}
""")


@pytest.mark.parametrize("form", FORMS)
def test_no_baseline_holds_one_and_a_new_password_is_no_change(form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_project(form.format(SECRET), f"team,{SECRET}")
    runs = [run("accept"), run("explain", "job"), run("explain", "job", "--format", "json"), run("generate")]
    assert [done.code for done in runs] == [0] * 4, runs[0].stdout
    stored = "".join(file.read_text() for file in Path("baselines/job").iterdir())
    assert SECRET not in stored + "".join(done.stdout for done in runs) and "team,<redacted>" in stored
    assert SECRET in Path("generated/job/server.prototxt").read_text()
    assert psdesc.diff("baselines/job", "generated/job").findings == ()
    write_project(form.format("another"), "team,another")
    assert run("diff").code == 0
    write_project(form.format(SECRET), f"others,{SECRET}")
    done = run("diff")
    assert done.code == 1 and SECRET not in done.stdout


def test_a_baseline_that_holds_one_compares_equal_and_gets_a_warning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_project(FORMS[0].format(SECRET))
    assert run("generate", "--out", "baselines").code == 0
    done = run("diff")
    assert (done.code, "warning[password-in-baseline]" in done.stdout, SECRET in done.stdout) == (
        0,
        True,
        False,
    )
    assert run("accept").code == 0
    assert "password-in-baseline" not in run("diff").stdout


@pytest.mark.parametrize(
    "form",
    [
        "{{'user': 'bob', 'passwd': '{}'}}",
        '{{\\"password\\": \\"{}\\"}}',
        "['tool', '--password', '{}']",
        "{{'Authorization': 'Bearer {}'}}",
        "('sshpass', '-p', '{}')",
        "Config(secret_key=b'{}')",
        "KeyError: {{'api_key': '{}",
        "  fs_passwd: {}",
        "runner.fs_client.passwd      {}",
    ],
)
def test_what_a_script_prints_loses_its_password(form):
    masked = output_without_logins(f"before\n{form.format(SECRET)}\nafter")
    assert SECRET not in masked and masked.startswith("before\n") and masked.endswith("\nafter")
    assert output_without_logins(masked) == masked


@pytest.mark.parametrize(
    "text", ["hdfs://host:9000/day@7", "0:fc_0.tmp_1@GRAD", "user: ci, passwd", "token_emb"]
)
def test_what_is_no_login_stays(text):
    assert psdesc.Finding(rule="any", severity="note", message=text).message == text
