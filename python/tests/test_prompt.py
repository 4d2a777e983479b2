"""The shell's prompt, typed at through a terminal."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios

import pytest


class Prompt:
    def __init__(self, terminal):
        self.terminal = terminal

    def until(self, pattern):
        text = b""
        while True:
            plain = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text.decode(errors="replace"))
            if re.search(pattern, plain, re.DOTALL):
                return plain
            assert select.select([self.terminal], [], [], 60)[0], plain
            text += os.read(self.terminal, 65536)

    def enter(self, keys):
        """Types a line, and returns what is shown up to the next prompt."""
        os.write(self.terminal, keys.encode() + b"\r")
        return self.until(r"\n.*fluss> \r?$")


@pytest.fixture
def prompt(fluss_sql, bootstrap, db, database, tmp_path):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 200, 0, 0))
    settings = {"TERM": "xterm", "PAGER": "sed 's/^/paged /'"}
    shell = subprocess.Popen(
        [fluss_sql, "--bootstrap-servers", bootstrap],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env=os.environ | settings | {"HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path)},
        start_new_session=True,
    )
    try:
        prompt = Prompt(ours)
        prompt.until("fluss> ")
        prompt.enter(f"USE {database};")
        yield prompt
        os.write(ours, b"exit\r")
        assert shell.wait(120) == 0
    finally:
        shell.kill()
        os.close(ours)
        os.close(theirs)


def test_tab_completes_keywords_tables_columns_and_functions(prompt, database):
    shown = prompt.enter(f"sel\t uppe\t'a') FROM {database}.eve\t e WHER\t e.na\t = 'n7';")
    assert "| A " in shown
    assert "1 row" in shown
    assert "| n7 " in prompt.enter("SELECT * FROM eve\t WHERE nam\t = 'n7';")


def test_expanded_display_timing_and_help(prompt):
    assert r"\timing" in prompt.enter("help")
    prompt.enter(r"\x")
    prompt.enter(r"\timing off")
    shown = prompt.enter("SELECT * FROM events WHERE id = 7;")
    assert "-[ RECORD 1 ]-\r\nid   | 7\r\nname | n7\r\n1 row\r\n" in shown
    prompt.enter(r"\timing")
    assert re.search(r"1 row \(\d+\.\d+ s\)", prompt.enter("SELECT 1;"))


def test_only_a_result_that_overflows_the_screen_is_paged(prompt):
    assert "paged" not in prompt.enter("SELECT * FROM events LIMIT 3;")
    assert "paged | id" in prompt.enter("SELECT * FROM events;")
    prompt.enter(r"\pset pager off")
    assert "paged" not in prompt.enter("SELECT * FROM events;")


def test_table_is_described_with_its_types_and_keys(prompt):
    prompt.enter("CREATE TABLE t (k CHAR(3) PRIMARY KEY NOT ENFORCED);")
    for command in [r"\d t", "DESCRIBE t;"]:
        assert re.search(r"\| k +\| CHAR\(3\) +\| NO +\| primary, bucket", prompt.enter(command))
