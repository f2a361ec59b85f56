"""What the export leaves in a model's folder for the later stages, which can read it without PyTorch."""

import pickle
from dataclasses import dataclass
from pathlib import Path

from bench.arrays import Array, Feed

MODELS = ("resnet50", "mobilenet-v2", "minilm")
# These fill the GPU. They are run only when they are named.
LARGE_MODELS = ("resnet50-batch32", "bert-batch8")
# The largest difference from the CPU, as a share of the largest output. Factors rounded or cut to TF32 move these
# models' outputs by 8e-4 to 2e-2, so TF32 cannot pass for float32.
TOLERANCES = {"float32": 1e-4, "tf32": 5e-2}
ONNX_FILE = "model.onnx"
PYTORCH_FILE = "model.pt"
_CASES_FILE = "cases.pickle"


@dataclass(frozen=True)
class Case:
    """An input, and what the CPU makes of it. A model's first case is the one that is timed."""

    feed: Feed
    from_pytorch: list[Array]
    from_ferrule: list[Array]


def save_cases(cases: list[Case], folder: Path) -> None:
    (folder / _CASES_FILE).write_bytes(pickle.dumps(cases))


def load_cases(folder: Path) -> list[Case]:
    return list(pickle.loads((folder / _CASES_FILE).read_bytes()))


def is_exported(folder: Path) -> bool:
    return (folder / _CASES_FILE).exists()
