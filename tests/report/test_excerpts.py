"""The source line under a finding, and the passwords that it must not show."""

import os
from pathlib import Path

import pytest

from psdesc import Finding
from tests.support import CORPUS, run

WITH_A_PASSWORD = [
    'fs_client_param {\n  passwd: "hunter2"\n}',
    "fs_client_param { uri: 'u' passwd:'hunter2' user: 'me' }",
    'passwd:\n  # why\n\n"hunter2"',
    'passwd: "first"\n"hunter2"',
    'passwd: ""\n  "hunter2"',
    'passwd: "a\\"b" "hunter2',
    'passwd: "a"hunter2"',
    'passwd "hunter2"',
    'paswd: "hunter2"',
    'psswd: "hunter2"',
    '# passwd: "hunter2"',
    'fleet_desc: "fs_client_param {\\n  passwd: \\"hunter2\\"\\n}\\n"',
    'fleet_desc: "fs_client_param { pa" "sswd: \\"hunter2\\" }"',
    'fleet_desc:\n  "fs_client_param { p\\141sswd: "\n  "\\"hunter2\\" }"',
    "runner:\n  fs_client:\n    passwd: hunter2 # or hunter2",
    "fs_client: {uri: x, passwd: hunter2, user: me}",
    "fs_client: {uri: x,\n  passwd:\n  hunter2}",
    '{"pslib": {"fs_passwd": "hunter2"}}',
    "fs_passwd: |\n  key: hunter2\n\n  hunter2",
    "fs_passwd: first\n  hunter2",
    "? passwd\n: hunter2",
    "passwd: ${NAME}hunter2",
    "word: &w hunter2\npasswd: *w",
    "Password = hunter2",
    "hadoop_bin: hadoop -D hadoop.job.ugi=me,hunter2",
    "uri: afs://me:hunter2@namenode.example",
]


def at(line, file="input"):
    return Finding(rule="syntax", severity="error", message="Wrong.", file=str(file), line=line)


@pytest.mark.parametrize("text", WITH_A_PASSWORD)
def test_no_line_shows_the_password(show, text):
    Path("input").write_text(f"{text}\nthread_num: 4\n")
    findings = [at(line) for line in range(1, text.count("\n") + 3)]
    for output_format in ("text", "markdown", "html"):
        shown = show(output_format, *findings).stdout
        assert "hunter2" not in shown
        assert "thread_num: 4" in shown


@pytest.mark.parametrize(
    "line", ["passwd: ${FS_PASSWD}", 'fs_passwd: ""', "fleet_desc_file: a.txt", "pass_num: 3"]
)
def test_what_is_no_secret_is_shown(show, line):
    Path("input").write_text(line)
    assert f"1 | {line}\n" in show("text", at(1)).stdout


@pytest.mark.parametrize(
    "source",
    [
        'DB_PASSWORD = "hunter2"',
        'password: str = (\n    "hunter2"\n)',
        "config[\"fs_passwd\"] = r'hunter2'",
        'connect(user="me", passwd="hunter2")',
        'configs = {"hadoop.job.ugi": "me,hunter2"}',
        'run(["curl", "-u", "me:hunter2"])',
        'os.environ.get("FS_PASSWD", "hunter2")',
        'os.system("""hadoop fs\n -D hadoop.job.ugi=me,hunter2""")',
        'save("afs://me:hunter2@host/models")  # passwd: hunter2',
    ],
)
def test_a_script_shows_its_code_and_no_password(show, source):
    code = [
        "day, last_pass, last_path = latest()",
        "fleet.load_model(last_path, 0)",
        "log_in(passwd=args.word)",
        'print("password:", len(word), "letters")',
    ]
    Path("train.py").write_text("\n".join([source, *code]))
    shown = show("text", *(at(line, "train.py") for line in range(1, source.count("\n") + 6))).stdout
    assert "hunter2" not in shown and [line for line in code if line not in shown] == []


def test_a_syntax_error_beside_the_password_does_not_show_it(tmp_path):
    text = (CORPUS / "one_ps/fs_client/expected/server.prototxt").read_text()
    for mistake in ('"hunter2', "hunter2", '"hun"ter2: 1"', '"hunter2" hunter2'):
        (tmp_path / "server.prototxt").write_text(text.replace('"not-a-secret"', mistake))
        done = run("diff", tmp_path, tmp_path)
        assert done.code == 1
        assert "passwd: <redacted>" in done.stdout
        assert "ter2" not in done.stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_from_windows_is_quoted(show, encoding):
    Path("input").write_bytes("a: 1\r\nname: 表\r\n".encode(encoding))
    assert "2 | name: 表\n" in show("text", at(2)).stdout


def test_a_long_line_is_clipped(show):
    Path("input").write_text("a: " + "x" * 100_000)
    assert max(map(len, show("text", at(1)).stdout.splitlines())) < 200


def test_what_cannot_be_quoted_is_left_out(show):
    Path("binary").write_bytes(b"\x01\x02\xff")
    Path("short").write_text("one line")
    os.mkfifo("pipe")
    findings = [
        at(1, "binary"),
        at(9, "short"),
        at(1, "pipe"),
        at(1, "main:absent"),
        at(1, "."),
        at(1, "x" * 999),
    ]
    text = show("text", *findings).stdout
    assert text.count("-->") == len(findings)
    assert " | " not in text
