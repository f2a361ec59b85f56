import numpy as np
import pytest
from checked_model import CheckedModel
from real_inputs import photograph

from bench.samples import pixels
from bench.sources import from_pytorch

IMAGENET_STATISTICS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGENET_CATS = range(281, 286)
IMAGENET_ESPRESSO = 967
COCO_LABELS = {"astronaut": 1, "chelsea": 17, "coffee": 47}  # person, cat, cup


def classify(path, statistics=IMAGENET_STATISTICS):
    """The classes of a cat and of a cup of coffee, after runs at batch sizes 1, 3 and 2."""
    model = CheckedModel(path)
    for names in ["astronaut"], ["coffee", "astronaut", "chelsea"], ["chelsea", "coffee"]:
        (logits,) = model.run({"image": pixels([photograph(name, 224, 224) for name in names], *statistics)})
    return logits.argmax(1)


def test_resnet50(exporter):
    cat, coffee = classify(from_pytorch("resnet50", exporter))
    assert cat in IMAGENET_CATS
    assert coffee == IMAGENET_ESPRESSO


def test_vit(exporter):
    cat, coffee = classify(from_pytorch("vit", exporter), ((0.5,), (0.5,)))
    assert cat in IMAGENET_CATS
    assert coffee == IMAGENET_ESPRESSO


def test_mobilenet_v2_agrees(exporter):
    classify(from_pytorch("mobilenet-v2", exporter))  # its weights are random, so the classes mean nothing


@pytest.mark.parametrize("name", ["resnet18", "mobilenet-v3", "efficientnet-b0", "convnext-tiny"])
def test_other_benchmark_classifiers_agree(name):
    classify(from_pytorch(name))


def test_detr(exporter):
    model = CheckedModel(from_pytorch("detr", exporter))
    for names, width, height in (["chelsea"], 480, 320), (["astronaut"], 333, 417), (["coffee", "chelsea"], 384, 256):
        logits, _ = model.run(
            {"image": pixels([photograph(name, width, height) for name in names], *IMAGENET_STATISTICS)}
        )
        for name, found in zip(names, np.argmax(logits, -1), strict=True):
            assert COCO_LABELS[name] in found
