"""Exports one model with seeded weights, and records what PyTorch and Ferrule make of a few inputs on the CPU."""

import argparse
from pathlib import Path

import numpy as np
import torch

import ferrule
from bench.agreement import check_agreement
from bench.arrays import Feed
from bench.exporting import Definition, write_onnx
from bench.gpu.cases import ONNX_FILE, PYTORCH_FILE, TOLERANCES, Case, save_cases
from bench.gpu.networks import DEFINITIONS

# The first two share a shape, so that a replayed graph must notice new values.
SENTENCE_LENGTHS = {
    "minilm": ([128], [128], [16], [37, 5, 20], [1]),
    "bert-batch8": ([384] * 8, [384] * 8, [1]),
}
LEAST_CHANGE = 0.01


def feeds_for(model: str, definition: Definition) -> list[Feed]:
    random = np.random.default_rng(0)
    if "image" in definition.inputs:
        example, _ = definition.inputs["image"]
        return [{"image": random.standard_normal(example.shape, np.float32)} for _ in range(2)]
    masks = [
        (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64) for lengths in SENTENCE_LENGTHS[model]
    ]
    return [
        {
            "input_ids": mask * random.integers(1000, 30000, mask.shape),
            "attention_mask": mask,
            "token_type_ids": random.integers(0, 2, mask.shape),
        }
        for mask in masks
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=DEFINITIONS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--small", action="store_true")
    arguments = parser.parse_args()
    folder = arguments.folder
    folder.mkdir(exist_ok=True)

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    definition = DEFINITIONS[arguments.model](arguments.small)
    network = definition.network.eval()
    write_onnx(definition, "torchscript", str(folder / ONNX_FILE))
    torch.save(network, folder / PYTORCH_FILE)

    model = ferrule.load(folder / ONNX_FILE, cache=False)
    cases = [
        Case(feed, [network(*map(torch.from_numpy, feed.values())).numpy()], list(model.run(feed).values()))
        for feed in feeds_for(arguments.model, definition)
    ]
    first, second = (case.from_pytorch[0] for case in cases[:2])
    change = np.abs(first - second).max() / np.abs(first).max()
    if not change > LEAST_CHANGE:
        raise SystemExit(f"another input changes the output by only {change:.0e}, so a wrong kernel could pass")
    save_cases(cases, folder)  # first, so that a fault in the code for this CPU does not cancel the race
    difference = max(check_agreement(case.from_ferrule, case.from_pytorch, TOLERANCES["float32"]) for case in cases)
    print(f"on the CPU, Ferrule is within {difference:.0e} of PyTorch")


if __name__ == "__main__":
    main()
