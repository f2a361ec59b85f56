"""`python -m bench.auto_precision` gives what `precision="auto"` gains over float32, on real sentences and pictures.

The error and the times are measured here, on inputs that the search has not seen.
"""

import argparse
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median

import numpy as np
from PIL import Image, ImageOps

import ferrule
from bench import samples
from bench.arrays import Feed
from bench.catalog import MODELS
from bench.quantise import IMAGENET_STATISTICS
from bench.sources import from_hub, from_package

# The samples, and then the inputs to test with.
Inputs = tuple[list[Feed], list[Feed]]


def _views(file: str) -> list[Feed]:
    """One of scikit-image's photographs: the whole, and three parts."""
    with Image.open(from_package("scikit-image==0.26.0", f"skimage/data/{file}")) as image:
        whole = ImageOps.fit(image.convert("RGB"), (336, 336))
    parts = [whole.crop((x, y, x + 224, y + 224)) for x, y in ((0, 0), (112, 56), (28, 112))]
    return [{"image": samples.pixels([view], *IMAGENET_STATISTICS)} for view in (whole.resize((224, 224)), *parts)]


def pictures() -> Inputs:
    seen = "astronaut.png", "coffee.png", "motorcycle_left.png", "ihc.png", "grass.png", "coins.png", "brick.png"
    unseen = "chelsea.png", "rocket.jpg", "camera.png"
    return [feed for file in seen for feed in _views(file)], [feed for file in unseen for feed in _views(file)]


def sentences() -> Inputs:
    """From the language reference that comes with Python."""
    from tokenizers import Tokenizer

    definition = Tokenizer.from_file(str(from_hub("Xenova/all-MiniLM-L6-v2", "tokenizer.json")))
    definition.padding = definition.truncation = None
    tokenizer = definition.compile()
    text = " ".join(" ".join(topics.values()).split())
    found = list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][A-Za-z ,-]{50,250}\.", text)))
    feeds = [samples.encoder_feed([tokenizer.encode(line).ids]) for line in found[:: len(found) // 48][:48]]
    return feeds[:32], feeds[32:]


CASES: dict[str, tuple[Callable[[], Path], Callable[[], Inputs]]] = {
    "minilm": (MODELS["minilm-128"].path, sentences),
    "resnet50": (MODELS["resnet50"].path, pictures),
}


def mean_error(model: ferrule.Model, exact: ferrule.Model, feeds: Sequence[Feed]) -> float:
    errors = []
    for feed in feeds:
        a, b = (next(iter(each.run(feed).values())).astype(float).ravel() for each in (model, exact))
        errors.append(1 - a @ b / np.sqrt((a @ a) * (b @ b)))
    return float(np.mean(errors))


def _seconds(model: ferrule.Model, feeds: Sequence[Feed]) -> float:
    model.run(feeds[0])
    start = time.perf_counter()
    for feed in feeds:
        model.run(feed)
    return (time.perf_counter() - start) / len(feeds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.auto_precision", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--tolerance", type=float, default=0.01)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    for name in arguments.models:
        path, inputs = CASES[name]
        seen, unseen = inputs()
        for threads in arguments.threads:
            exact = ferrule.load(path(), threads=threads, cache=False)
            start = time.perf_counter()
            model = ferrule.load(
                path(), precision="auto", samples=seen, tolerance=arguments.tolerance, threads=threads, cache=False
            )
            search = time.perf_counter() - start
            rounds = [(_seconds(exact, unseen), _seconds(model, unseen)) for _ in range(arguments.rounds)]
            before, after = (median(times) * 1e3 for times in zip(*rounds, strict=True))
            print(
                f"{name}, threads={threads}: {before:.2f} ms to {after:.2f} ms,",
                f"{median(a / b for a, b in rounds):.2f}x, error {mean_error(model, exact, unseen):.4f},",
                f"chosen in {search:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
