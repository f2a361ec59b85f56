"""Classifies many digits with Ray Data. The model is compiled once, here, and the workers receive its machine code."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
from local_cluster import local_cluster  # Before Ray, whose settings it makes.
from numpy.typing import NDArray

# isort: split
import ray

import ferrule

DIGITS = Path(__file__).parents[1] / "digits"
Batch = dict[str, NDArray[Any]]


class Classifier:
    """Ray makes one of these in each worker, and makes another if the worker dies."""

    def __init__(self, model: ferrule.Model) -> None:
        self.model = model

    def __call__(self, batch: Batch) -> Batch:
        probabilities = self.model.run({"image": batch["image"]})["probabilities"]
        return {"id": batch["id"], "drawn": batch["drawn"], "read": probabilities.argmax(axis=1)}


def drawn_digits(count: int, rows_per_block: int = 50) -> Any:
    sys.path.insert(0, str(DIGITS))
    from handwriting import draw

    random = np.random.default_rng(0)
    rows = [{"id": row, "drawn": row % 10, "image": draw(row % 10, random)[None]} for row in range(count)]
    return ray.data.from_items(rows, override_num_blocks=-(-count // rows_per_block))


def classify(digits: Any, classifier: type[Classifier] = Classifier, workers: int = 2) -> Any:
    # One thread, since Ray gives each worker one CPU.
    model = ferrule.load(DIGITS / "digits.onnx", threads=1)
    return digits.map_batches(
        classifier,
        fn_constructor_args=[model],
        batch_size=50,
        num_cpus=1,
        compute=ray.data.ActorPoolStrategy(size=workers),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--address", help="of a running Ray cluster; by default, two nodes are started on loopback")
    parser.add_argument("--rows", type=int, default=2000)
    arguments = parser.parse_args()

    with ray.init(arguments.address) if arguments.address else local_cluster():
        results = classify(drawn_digits(arguments.rows)).take_all()
    correct = sum(row["read"] == row["drawn"] for row in results)
    print(f"Read {len(results)} digits, {correct} of them correctly.")


if __name__ == "__main__":
    main()
