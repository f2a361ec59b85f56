"""Leaving out a batch's padded tokens, against the plain pipeline, which computes them all."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import NATIVE, cli, command
from onnx import TensorProto, helper
from padded_encoders import MASKS, VOCABULARY, WIDTH, encoder

import ferrule


def masks():
    """Lengths that cross the kernel's tiles and blocks, and then all that a mask can otherwise be."""
    rng = np.random.default_rng(1)
    right = np.int64(np.arange(70) < [[70], [1], [25], [49], [8]])
    empty_rows = right[:, :11] * [[0], [1], [0], [1], [0]]
    yield from (right, right[:, ::-1], rng.integers(0, 2, (4, 29)), empty_rows)
    yield from (np.ones((2, 5), np.int64), np.zeros((2, 5), np.int64), np.ones((1, 1), np.int64))
    yield from (rng.integers(-1, 4, (6, 4)), np.ones((0, 3), np.int64))


def feed_for(mask):
    """The padding's own id is 0."""
    return {"ids": np.random.default_rng(2).integers(1, VOCABULARY, mask.shape) * (mask != 0), "mask": mask}


def assert_same(model, reference, feed):
    np.testing.assert_allclose(model.run(feed)["y"], reference.run(feed)["y"], atol=1e-4, rtol=1e-5)


def load_skipping(source, **options):
    model = ferrule.load(source, **options)
    assert model.report()["padding"] == {"skipped": True, "reason": ""}
    return model


@pytest.mark.parametrize(
    ("spelling", "pooling"),
    [(spelling, "mean") for spelling in [*MASKS, "contrib"]]
    + [("lowest", pooling) for pooling in ("first", "final", "max", "matmul")]
    + [("causal", "final"), ("filled", "first"), ("guarded square", "first"), ("contrib", "first")],
)
def test_any_mask_gives_what_the_padded_batch_does(spelling, pooling):
    source = encoder(spelling, pooling)
    model, reference = load_skipping(source), ferrule.load(source, passes=[])
    for mask in masks():
        assert_same(model, reference, feed_for(mask))


@pytest.mark.parametrize("pooling", ["last real", "last real element"])
def test_a_token_that_the_mask_points_to_is_kept(pooling):
    source = encoder("causal", pooling)
    model, reference = load_skipping(source), ferrule.load(source, passes=[])
    for mask in masks():
        assert_same(model, reference, feed_for(np.clip(mask, 0, 1)))


@pytest.mark.parametrize("spelling", [*MASKS, "contrib"])
def test_padded_tokens_are_not_computed(spelling):
    """Had they been, their NaN would reach every output through a weight of 0."""
    model = load_skipping(encoder(spelling, padding_embedding=np.nan), threads=2)
    assert_same(model, ferrule.load(encoder(spelling), passes=[]), feed_for(next(masks())))


@pytest.mark.parametrize("rows", [1, 5])
def test_sizes_may_be_fixed(rows):
    source, feed = encoder(pooling="first"), feed_for(next(masks())[-rows:])
    model = load_skipping(source, shapes=dict.fromkeys(feed, (rows, 70)))
    assert_same(model, ferrule.load(source, passes=[]), feed)


def test_a_lone_layer_is_packed_too():
    source = encoder(pooling="first", layers=1)
    assert_same(load_skipping(source), ferrule.load(source, passes=[]), feed_for(next(masks())))


@pytest.mark.parametrize("spelling", ["ten thousand", "lowest"])
def test_features_that_outweigh_the_mask_are_computed(spelling):
    source, mask = encoder(spelling, features=True), next(masks())[:, :30]
    model, reference = load_skipping(source), ferrule.load(source, passes=[])
    for garbage in (0, 1e6, np.nan, np.inf):
        x = np.random.default_rng(3).standard_normal((*mask.shape, WIDTH), np.float32)
        x[2, 27, 5] = garbage
        actual, expected = (each.run({"in0": x, "mask": mask})["y"] for each in (model, reference))
        assert np.isfinite(np.delete(actual, 2, axis=0)).all()
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_features_that_are_integers_are_looked_at_too():
    source, mask = encoder("ten thousand", features=True), next(masks())[:, :30]
    source.graph.input[0].name, source.graph.input[0].type.tensor_type.elem_type = "counts", TensorProto.INT32
    source.graph.node.insert(0, helper.make_node("Cast", ["counts"], ["in0"], to=TensorProto.FLOAT))
    counts = np.random.default_rng(3).integers(-2, 3, (*mask.shape, WIDTH), np.int32)
    counts[2, 27, 5] = 10**6
    assert_same(load_skipping(source), ferrule.load(source, passes=[]), {"counts": counts, "mask": mask})


def test_a_bad_id_is_refused_even_in_the_padding():
    feed = feed_for(next(masks()))
    feed["ids"][1, -1] = VOCABULARY
    with pytest.raises(ferrule.InputError, match="out of range"):
        load_skipping(encoder()).run(feed)


@pytest.mark.parametrize(
    ("settings", "options", "reason"),
    [
        ({"pooling": "tokens"}, {}, 'the output "y" holds padded positions; padding="skip"'),
        ({"pooling": "tokens", "clears": True}, {}, 'the output "y" holds padded positions'),
        ({"pooling": "unmasked mean"}, {}, "ReduceMean .* may read padded positions"),
        ({"pooling": "unmasked mean"}, {"padding": "skip"}, "ReduceMean .* may read padded positions"),
        ({"pooling": "unmasked mean", "clears": True}, {"padding": "skip"}, "ReduceMean .* may read padded positions"),
        ({"quantised": True}, {}, 'DynamicQuantizeLinear .* takes its range .* padding="skip"'),
        ({}, {"fetch": ["y", "up1"]}, 'the output "up1" holds'),
        ({}, {"disable_passes": ["skip-padding"]}, "did not run"),
    ],
)
def test_the_report_says_why_padding_is_computed(settings, options, reason):
    padding = ferrule.load(encoder(**settings), **options).report()["padding"]
    assert not padding["skipped"]
    assert re.search(reason, padding["reason"])


def test_a_saved_model_keeps_its_report(tmp_path):
    for pooling in "mean", "tokens":
        model = ferrule.load(encoder(pooling=pooling, layers=1))
        model.save(tmp_path / f"{pooling}.frl")
        assert ferrule.load(tmp_path / f"{pooling}.frl").report()["padding"] == model.report()["padding"]


@pytest.mark.parametrize(("pooling", "passes"), [("tokens", None), ("flattened tokens", None), ("tokens", [])])
def test_skip_returns_zeros_at_padded_positions(pooling, passes):
    source = encoder(pooling=pooling)
    model, reference = load_skipping(source, padding="skip", passes=passes), ferrule.load(source, passes=[])
    for mask in masks():
        feed = feed_for(np.clip(mask, 0, 1))
        actual, expected = model.run(feed)["y"], reference.run(feed)["y"]
        is_real = (mask > 0).reshape(actual.shape[:-1])
        np.testing.assert_allclose(actual[is_real], expected[is_real], atol=1e-4)
        assert not actual[~is_real].any()


def test_skip_leaves_a_pooled_output_as_it_is_beside_the_zeros():
    source = encoder(pooling="first")
    model, reference = load_skipping(source, padding="skip", fetch=["y", "h"]), ferrule.load(source, passes=[])
    for mask in list(masks())[:6]:
        assert_same(model, reference, feed_for(mask))
        assert not model.run(feed_for(mask))["h"][mask == 0].any()


def test_skip_quantises_by_the_range_of_the_real_tokens():
    source = encoder(quantised=True)
    model, reference = load_skipping(source, padding="skip"), ferrule.load(source, passes=[])
    padded = feed_for(np.int64(np.arange(40) < [[9], [9]]))
    unpadded = {name: array[:, :9] for name, array in padded.items()}
    # A code that rounds the other way moves a result by about this much.
    np.testing.assert_allclose(model.run(padded)["y"], reference.run(unpadded)["y"], atol=0.05)


@pytest.mark.parametrize("spelling", ["lowest", "softmax by hand"])
def test_verify_expects_the_zeros_too(tmp_path, spelling):
    onnx.save(encoder(spelling, "tokens"), tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", **feed_for(next(masks())))
    assert command(*NATIVE, "verify", tmp_path / "model.onnx", "-i", tmp_path / "inputs.npz", "--padding", "skip")


def test_verify_expects_no_zeros_where_a_backend_keeps_the_padding(tmp_path):
    onnx.save(encoder(pooling="tokens", layers=1), tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", **feed_for(next(masks())))
    (tmp_path / "plugin.py").write_text(
        f"import sys\nsys.path.append({str(Path(__file__).parents[1])!r})\n"
        "import toy_backend\ntoy = toy_backend.Toy('toy', 'add')"
    )
    flags = "--plugins", tmp_path / "plugin.py", "--backends", "toy", "--min-subgraph-size", "1", "--padding", "skip"
    cli("verify", tmp_path / "model.onnx", "-i", tmp_path / "inputs.npz", *flags, "--reproducer", tmp_path / "cause")


def test_the_option_has_two_values():
    with pytest.raises(ferrule.InputError, match="padding must be auto or skip"):
        ferrule.load(encoder(), padding="none")


@pytest.mark.parametrize("pooling", ["first", "final"])
def test_a_slice_that_is_moved_through_the_last_layer_keeps_its_meaning(pooling):
    source = encoder(pooling=pooling)
    model = ferrule.load(source, disable_passes=["skip-padding"])
    reference = ferrule.load(source, passes=[])
    for mask in masks():
        assert_same(model, reference, feed_for(mask))
