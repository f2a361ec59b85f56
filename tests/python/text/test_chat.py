"""`ferrule chat`, with a model that gives set answers at set positions."""

import os
import pty
import re
import shutil
import subprocess

import pytest
from command import NATIVE, PYTHON, command
from tiny_decoders import saying, write_folder

FIRST, SECOND = "Yes\x1b[2J\x9b\r\n\té", "Again"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The template makes seven tokens of a message of two letters."""
    script = saying(FIRST, after=7) + saying(SECOND, after=8)
    return write_folder(tmp_path_factory.mktemp("chat"), script=script)


SHOWN = "Yes\\x1b[2J\\x9b\\r\n\té\n"


def chat(*words, program=PYTHON, status=0, **streams):
    result = subprocess.run([*program, "chat", *words], capture_output=True, encoding="utf-8", timeout=120, **streams)
    assert result.returncode == status, result.stderr
    return result


@pytest.mark.parametrize("program", [PYTHON, NATIVE], ids=["python", "native"])
def test_piped_lines_are_turns_of_one_conversation(folder, program):
    result = chat(folder, "--threads", "1", program=program, input="Hi\n\nHo\r\n/reset\nHi")
    assert result.stdout == f"{SHOWN}{SECOND}\n{SHOWN}"
    assert re.findall(r"^\[(\d+) tokens, [\d.]+ tokens/s", result.stderr, re.MULTILINE) == ["14", "5", "14"]


def test_flags_reach_the_generator_and_the_loader(folder):
    sampling = "--max-tokens", "2", "--temperature", "0.5", "--top-k", "5", "--top-p", "0.9", "--seed", "1"
    loading = "--threads", "1", "--kv-cache", "float16", "--memory-limit", "64M", "--cache", "false"
    # The system message takes seven more tokens, so the answer starts seven bytes into the script.
    assert chat(folder, "--system", "Obey", *sampling, *loading, input="Hi\n").stdout == "\\x9b\n"
    assert "top_p must be" in chat(folder, "--top-p", "2", input="", status=1).stderr
    assert "nonsense" in chat(folder, "--target", "nonsense", input="", status=1).stderr
    assert "--threads" in chat(folder, "--threads", "x", input="", status=2).stderr


def test_a_message_past_the_context_ends_a_piped_chat(folder):
    result = chat(folder, "--threads", "1", input="x" * 100 + "\nHi\n", status=1)
    assert (result.stdout, result.stderr) == ("", "error: the prompt has 105 tokens, and the model's context is 64\n")


def test_a_chat_at_a_terminal_goes_on_after_a_message_past_the_context(folder):
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, b"x" * 100 + b"\nHi\n\x04")
        result = chat(folder, "--threads", "1", stdin=terminal)
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert result.stdout == SHOWN
    assert "> error: the prompt has 105 tokens" in result.stderr


def test_a_bad_folder_is_an_error_without_a_traceback(tmp_path):
    assert chat(tmp_path / "\x1b", input="", status=1).stderr.startswith(
        f'error: there is no folder "{tmp_path}/\\x1b"'
    )


def test_the_native_command_lists_chat_and_gives_its_help():
    assert re.search(r"^\s+chat\s", command(*NATIVE, "--help"), re.MULTILINE)
    assert "--temperature" in command(*NATIVE, "chat", "--help")


def test_the_native_command_says_when_there_is_no_python(folder, tmp_path):
    alone = shutil.copy(NATIVE[0], tmp_path)
    result = chat(folder, program=[alone], env=os.environ | {"PATH": str(tmp_path)}, status=1)
    assert "chat needs Python" in result.stderr
