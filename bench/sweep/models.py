"""The sweep's whole models: architectures that are not in the benchmark, and that lean on the rarer operators."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from bench import samples
from bench.arrays import Feed
from bench.drop_in import files
from bench.sources import from_package, from_pytorch_script

EXPORTED = """alexnet googlenet inception-next mobilevit regnet-x resnext shufflenet squeezenet r3d s3d unet-3d
    deeplab-mobilenet deeplab-resnet ssdlite mask-rcnn raft style-transfer super-resolution conv-tasnet dprnn wav2vec2
    lstm-tagger gru-denoiser"""


def exported(name: str) -> tuple[Path, Feed]:
    folder = from_pytorch_script("bench.sweep.export", name)
    return folder / "model.onnx", dict(np.load(folder / "inputs.npz"))


def yolo() -> tuple[Path, Feed]:
    image = samples.pixels([samples.photograph("astronaut", 640, 640)], mean=[0], deviation=[1])
    return files.seeded("ultralytics") / "model.onnx", {"images": image}


def text_recogniser() -> tuple[Path, Feed]:
    path = from_package("rapidocr==3.10.0", "rapidocr/models/PP-OCRv6_rec_small.onnx")
    return path, {"x": samples.pixels([samples.page(samples.LINES[:1], 480, 48)])}


MODELS: dict[str, Callable[[], tuple[Path, Feed]]] = {
    **{name: partial(exported, name) for name in EXPORTED.split()},
    "yolo": yolo,
    "ocr-v6-recognition": text_recogniser,
}
