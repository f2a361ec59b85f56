"""Models from ONNX Runtime's quantiser get integer kernels, and are as close to the float models as they are there."""

from functools import partial

import numpy as np
import pytest
from checked_model import CheckedModel
from real_inputs import tokenizer

import ferrule
from bench import quantise
from bench.agreement import check_as_close
from bench.catalog import MODELS
from bench.engines import import_onnxruntime
from bench.samples import LINES, encoder_feed
from bench.sources import converted


def check(path, original, feeds):
    model, run_original = CheckedModel(path), import_onnxruntime().load(original, 1)
    for feed in feeds:
        check_as_close(*model.run_both(feed, feed), run_original(feed))
    kinds = {kernel["kind"] for kernel in model.model.report()["kernels"]}
    assert "integer_matmul" in kinds
    assert not kinds & {"matmul", "convolution", "winograd"}


def photographs():
    feeds = [quantise.photograph_feed(name, mirrored) for name in ("chelsea", "coffee") for mirrored in (False, True)]
    return [{"image": np.concatenate([feed["image"] for feed in feeds[:count]])} for count in (3, 4)]


@pytest.mark.parametrize("name", ["resnet50", "mobilenet-v2"])
@pytest.mark.parametrize("settings", [(), ("operators",), ("per_channel", "signed")], ids="-".join)
def test_static(name, settings):
    original = MODELS[name].path()
    write = partial(quantise.write_static, **dict.fromkeys(settings, True))
    check(converted(original, "-".join([name, "int8", *settings]), write), original, photographs())


@pytest.mark.parametrize("name", ["minilm-128", "bert"])
def test_dynamic(name):
    words = tokenizer("Xenova/all-MiniLM-L6-v2")  # BERT has the same vocabulary.
    feeds = [encoder_feed([words.encode(line).ids for line in lines]) for lines in (LINES, [" ".join(LINES)])]
    check(MODELS[f"{name}-int8"].path(), MODELS[name].path(), feeds)


@pytest.mark.parametrize("target", ["cascadelake", "alderlake", "cortex-a76"])
@pytest.mark.parametrize("name", ["mobilenet-v2-int8", "resnet50-int8"])
def test_every_schedule_gives_the_same_bits(name, target, monkeypatch):
    path, feed = MODELS[name].path(), MODELS[name].feed()
    expected = ferrule.load(path, cache=False).run(feed)["logits"]
    monkeypatch.setenv("FERRULE_SCHEDULE_FOR", target)
    np.testing.assert_array_equal(ferrule.load(path, cache=False).run(feed)["logits"], expected)
