"""Ferrule and PyTorch on the GPU. A run takes and gives PyTorch's tensors there, and ends when the GPU is idle."""

import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bench.engines import Engine, Run
from bench.gpu.cases import ONNX_FILE, PYTORCH_FILE

Tensors = dict[str, Any]


def import_ferrule(backends: list[str], precision: str, device: str) -> Engine:
    import torch

    import ferrule

    if backends:
        warnings.simplefilter("error", RuntimeWarning)  # or a fallback would be timed in the library's name

    def load(folder: Path) -> Callable[[Tensors], list[Any]]:
        model = ferrule.load(folder / ONNX_FILE, target="cuda", precision=precision, backends=backends, cache=False)
        return lambda feed: [torch.from_dlpack(output) for output in model.run(feed).values()]

    return _on_device(ferrule.__version__, load, device)


def import_pytorch(mode: str | None, precision: str, device: str) -> Engine:
    """Eager, or with one of torch.compile's modes."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # its pool of compilers would not stop between turns
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.benchmark = True

    def load(folder: Path) -> Callable[[Tensors], list[Any]]:
        network = torch.load(folder / PYTORCH_FILE, weights_only=False).to(device)
        if mode is not None:
            # A rehearsal only traces the network, because code for the CPU would need a C++ compiler.
            network = torch.compile(network, mode=mode) if device == "cuda" else torch.compile(network, backend="eager")

        def run(feed: Tensors) -> list[Any]:
            with torch.inference_mode():
                return [network(*feed.values())]

        return run

    return _on_device(torch.__version__, load, device)


def _on_device(version: str, load: Callable[[Path], Callable[[Tensors], list[Any]]], device: str) -> Engine:
    import torch

    wait = torch.get_device_module(device).synchronize

    def load_waiting(folder: Path, _threads: int) -> Run:
        start = load(folder)

        def run(feed: Tensors) -> list[Any]:
            outputs = start(feed)
            wait()
            return outputs

        return run

    def download(tensor: Any) -> Any:
        if tensor.device.type != device:
            raise ValueError(f"an output is on {tensor.device}, and the inputs are on {device}")
        return tensor.cpu().numpy()

    return Engine(version, load_waiting, upload=lambda array: torch.from_numpy(array).to(device), download=download)


Importer = Callable[[str, str], Engine]  # from a precision and PyTorch's name for the device

BACKENDS = {"ferrule": [], "ferrule+cudnn": ["cudnn"]}
FERRULE: dict[str, Importer] = {name: partial(import_ferrule, backends) for name, backends in BACKENDS.items()}
EAGER: dict[str, Importer] = {"eager": partial(import_pytorch, None)}
COMPILED: dict[str, Importer] = {
    "compile": partial(import_pytorch, "default"),
    "compile-graphs": partial(import_pytorch, "reduce-overhead"),
}
