"""Norms, softmaxes and losses at dynamic sizes and in older opsets."""

import numpy as np
import pytest
from one_node import Fed, check, normal, one_node, random

import ferrule

IMAGE = Fed("n", 6, "h", 5)
SIZES = [{"n": 1, "h": 7}, {"n": 3, "h": 1}, {"n": 2, "h": 40}]


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("settings", [{}, {"axis": 2}], ids=str)
def test_softmax_family(op, opset, settings):
    check(op, [IMAGE], SIZES, opset=opset, **settings)


def test_batch_norm_for_each_activation():
    parameters = [normal(6, 5), normal(6, 5), normal(6, 5), abs(normal(6, 5)) + 1]
    check("BatchNormalization", [Fed("n", 6, 5), *parameters], SIZES, opset=7, spatial=0)


def test_batch_norm_in_training():
    parameters = [normal(6), normal(6), Fed(6), abs(normal(6))]
    check("BatchNormalization", [IMAGE, *parameters], SIZES, outputs=["y", "mean", "variance"], training_mode=1)


@pytest.mark.parametrize("op", ["InstanceNormalization", "GroupNormalization"])
def test_norms_over_groups_of_channels(op):
    check(op, [IMAGE, normal(6), normal(6)], SIZES, **({"num_groups": 2} if op == "GroupNormalization" else {}))


def test_layer_norm_over_a_dynamic_axis():
    check("LayerNormalization", [IMAGE, Fed("h", 5), Fed("h", 5)], SIZES, outputs=["y", "mean", "inverse"], axis=2)


def test_simplified_layer_norm():
    check("SimplifiedLayerNormalization", [IMAGE, normal(5)], SIZES, opset=14, epsilon=0.1)


def test_local_response_norm():
    check("LRN", [IMAGE], SIZES, size=5, alpha=0.5)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_cross_entropy_ignores_a_label_outside_the_classes(reduction):
    labels = Fed("n", "h", 5, dtype=np.int64, make=lambda shape, _: random.choice([-100, 0, 2, 5], shape))
    inputs = [IMAGE, labels, abs(normal(6))]
    check("SoftmaxCrossEntropyLoss", inputs, SIZES, opset=13, ignore_index=-100, reduction=reduction)


@pytest.mark.parametrize(("op", "settings"), [("Mish", {}), ("Gelu", {"approximate": "tanh"}), ("HardSwish", {})])
def test_activations_far_from_zero(op, settings):
    check(op, [Fed(201, make=lambda shape, _: np.linspace(-100, 100, *shape))], **settings)


def test_a_parameter_of_the_wrong_dynamic_size_is_named():
    model = ferrule.load(one_node("InstanceNormalization", [Fed(1, 6, 5), Fed("c"), normal(6)]))
    with pytest.raises(ferrule.Error, match="the scale must have size 6, not 1"):
        model.run({"x0": normal(1, 6, 5), "x1": normal(1)})
