"""Real models as .frl files: in a C program that has only the runtime, and in several processes at once."""

import contextlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ferrule
from bench import catalog
from bench.agreement import check_agreement
from bench.engines import import_onnxruntime, import_paddle
from bench.samples import LINES, encoder_feed, page, pixels
from tests.python.c_runtime import SHARED, build_example, run_example

COMMAND = Path(ferrule.__file__).with_name("ferrule")
SERVER = """
import sys, numpy, ferrule
model = ferrule.load(sys.argv[1], threads=1, map_weights=True)
model.run({port.name: numpy.ones((1, 16), numpy.int64) for port in model.inputs})
print("ready", flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build_example(tmp_path_factory.mktemp("program"), SHARED)


@pytest.fixture
def frl(tmp_path):
    yield tmp_path / "model.frl"
    (tmp_path / "model.frl").unlink(missing_ok=True)


def compile_to(frl, source):
    subprocess.run([COMMAND, "compile", source, "-o", frl], check=True)


def check_in_c(program, frl, source, feeds, engine=import_onnxruntime):
    compile_to(frl, source)
    names = [port.name for port in ferrule.load(frl).inputs]
    reference = engine().load(source, 1)
    for feed in feeds:
        check_agreement(run_example(program, frl, [feed[name] for name in names]), reference(feed))


def test_resnet50(program, frl):
    model = catalog.MODELS["resnet50"]
    check_in_c(program, frl, model.path(), [model.feed()])


def test_minilm_at_several_sizes(program, frl):
    random = np.random.default_rng(0)
    feeds = [encoder_feed(random.integers(1000, 30000, shape).tolist()) for shape in ((1, 7), (3, 50), (1, 128))]
    check_in_c(program, frl, catalog.minilm(), feeds)


def test_silero_vad_at_both_rates(program, frl):
    sound = 0.1 * np.random.default_rng(0).standard_normal((1, 576), np.float32)
    state = np.zeros((2, 1, 128), np.float32)
    feeds = [{"input": sound[:, : rate * 36 // 1000], "state": state, "sr": np.array(rate)} for rate in (8000, 16000)]
    check_in_c(program, frl, catalog.silero_vad(), feeds)


def test_a_paddle_model(program, frl):
    feeds = [{"x": pixels([page([LINES[0]], width, 48)])} for width in (320, 500)]
    check_in_c(program, frl, catalog.paddle_ocr("ch_PP-OCRv4_rec"), feeds, import_paddle)


def memory_of(process, kind):
    text = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    return int(re.search(rf"^{kind}: +(\d+) kB", text, re.MULTILINE)[1]) * 1024


def test_four_processes_hold_one_copy_of_bert(frl):
    compile_to(frl, catalog.MODELS["bert"].path())
    size = frl.stat().st_size
    command, pipe = [sys.executable, "-c", SERVER, frl], subprocess.PIPE
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe)) for _ in range(4)]
        assert [server.stdout.readline() for server in servers] == [b"ready\n"] * 4
        # Each has read all the weights but the embeddings. Pss divides a page among those who share it.
        assert min(memory_of(server, "Rss") for server in servers) > 0.75 * size
        assert sum(memory_of(server, "Pss") for server in servers) < 1.25 * size
