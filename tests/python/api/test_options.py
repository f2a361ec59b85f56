"""Each row of the table of options reaches every interface."""

import re
from pathlib import Path

import pytest
from command import NATIVE, command

import ferrule

ROOT = Path(__file__).parents[3]
TABLE = Path(ferrule.get_include(), "ferrule", "options.def").read_text()
NAMES = [name for name in re.findall(r"^FERRULE_OPTION\((\w+),", TABLE, re.MULTILINE) if name != "cache_folder"]


def test_python_and_the_command_describe_each_option():
    assert re.findall(r"^        (\w+): ", ferrule.load.__doc__, re.MULTILINE) == NAMES
    flags = set(re.findall(r"--([\w-]+)", command(*NATIVE, "run", "--help")))
    assert {name.replace("_", "-") for name in NAMES} <= flags


def test_the_manual_has_each_option():
    manual = (ROOT / "docs" / "python.md").read_text()
    assert [name for name in NAMES if f"`{name}=" not in manual] == []


def test_an_unknown_option_is_a_type_error():
    with pytest.raises(TypeError, match="unexpected keyword argument 'thread'"):
        ferrule.load(b"", thread=1)
