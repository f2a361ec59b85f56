"""Saves paddle.vision's networks for inference: `python export_paddle.py FOLDER`.

Their weights are seeded, and their normalisations are calibrated so that the outputs depend on the input.
"""

import sys
from pathlib import Path

import paddle

NETWORKS = "resnet50", "mobilenet_v3_large", "shufflenet_v2_x0_25", "squeezenet1_1"


def export(name: str, folder: Path) -> None:
    paddle.seed(0)
    network = getattr(paddle.vision.models, name)()
    for layer in network.sublayers():
        if hasattr(layer, "_momentum"):
            layer._momentum = 0.0
    with paddle.no_grad():
        network(paddle.randn([4, 3, 96, 96]))
    network.eval()
    image = paddle.static.InputSpec([None, 3, 224, 224], "float32", "image")
    paddle.jit.save(paddle.jit.to_static(network, [image], full_graph=True), str(folder / name / "model"))


if __name__ == "__main__":
    for name in NETWORKS:
        export(name, Path(sys.argv[1]))
