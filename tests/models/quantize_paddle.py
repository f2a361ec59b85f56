"""Quantises a small CNN with the tools in Paddle that PaddleSlim calls: `python quantize_paddle.py FOLDER`.

Each result is FOLDER/NAME/model.*, with an input and Paddle's output for it in run.npz.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from paddle.quantization.observers import AbsmaxObserver

IMAGES = np.random.default_rng(0).standard_normal((8, 3, 16, 16), np.float32)
SPECS = [paddle.static.InputSpec(IMAGES.shape, "float32", "image")]


def network():
    paddle.seed(0)
    first = nn.Conv2D(3, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2D(2)
    second = nn.Conv2D(16, 32, 3, padding=1), nn.BatchNorm2D(32), nn.Hardswish()
    return nn.Sequential(*first, *second, nn.AdaptiveAvgPool2D(2), nn.Flatten(), nn.Linear(128, 24))


def after_training(prefix, **settings):
    from paddle.static.quantization import PostTrainingQuantization

    source = Path(prefix).parent / "float"
    paddle.jit.save(network(), str(source / "model"), SPECS)
    paddle.enable_static()
    image = paddle.static.data("image", IMAGES.shape)
    batches = paddle.io.DataLoader([[each] for each in IMAGES], [image], return_list=False, batch_size=len(IMAGES))
    files = {"model_filename": "model.pdmodel", "params_filename": "model.pdiparams"}
    quantizer = PostTrainingQuantization(
        paddle.static.Executor(paddle.CPUPlace()),
        str(source),
        data_loader=batches,
        algo="abs_max",
        quantizable_op_type=["conv2d", "matmul_v2"],
        **files,
        **settings,
    )
    quantizer.quantize()
    quantizer.save_quantized_model(str(source.parent), **files)
    paddle.disable_static()


def observe(layers):
    for layer in layers.sublayers():
        if isinstance(layer, nn.BatchNorm2D):
            layer.eval()
    layers(paddle.to_tensor(IMAGES))
    layers.eval()


def while_training(prefix, **settings):
    """Training is left out: one batch sets the ranges."""
    quantizer = paddle.quantization.ImperativeQuantAware(weight_quantize_type="channel_wise_abs_max", **settings)
    layers = network()
    quantizer.quantize(layers)
    observe(layers)
    quantizer.save_quantized_model(layers, prefix, SPECS)


def with_observers(prefix):
    observer = AbsmaxObserver()
    quantizer = paddle.quantization.PTQ(paddle.quantization.QuantConfig(activation=observer, weight=observer))
    layers = network()
    layers.eval()
    layers = quantizer.quantize(layers)
    observe(layers)
    paddle.jit.save(quantizer.convert(layers), prefix, SPECS)


METHODS = {"observed": with_observers}
if paddle.__version__.startswith("2."):
    METHODS |= {
        "calibrated": partial(after_training, onnx_format=True),
        "frozen": after_training,
        "frozen_per_tensor": partial(after_training, weight_quantize_type="abs_max"),
        "trained": while_training,
        "trained_in_onnx_format": partial(while_training, onnx_format=True),
    }


def paddles_output(prefix):
    paddle.enable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())
    with paddle.static.scope_guard(paddle.static.Scope()):
        program, _, outputs = paddle.static.load_inference_model(prefix, executor)
        (output,) = executor.run(program, {"image": IMAGES}, outputs)
    paddle.disable_static()
    return output


def main(folder):
    for name, method in METHODS.items():
        prefix = str(Path(folder, name, "model"))
        method(prefix)
        np.savez(Path(folder, name, "run.npz"), image=IMAGES, output=paddles_output(prefix))


if __name__ == "__main__":
    main(sys.argv[1])
