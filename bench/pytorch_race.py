"""Races `torch.compile` with Ferrule against Inductor with weight freezing, and against ONNX twins in Ferrule.

Run it as `python -m bench.pytorch_race`. As in the main benchmark, a ratio is the median of the ratios within rounds.
The first result is timed from the call of `torch.compile`, with nothing cached unless `--inductor-cache` is given.
With `--exported`, the result of `torch.export` races too. It has the backend's kernels, and none of Dynamo's checks.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack, closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import Any

from bench.agreement import check_agreement
from bench.arrays import Feed
from bench.catalog import MODELS
from bench.contestant import Contestant
from bench.engines import Engine, Run
from bench.race import Entry, Race
from bench.sources import EXPORT_REQUIREMENTS, pytorch_environment

NETWORKS = (
    *("resnet18", "resnet50", "mobilenet-v2", "mobilenet-v3", "efficientnet-b0"),
    *("regnet", "convnext-tiny", "vit", "bert", "whisper-encoder"),
)
ROW = "{:<17}{:>8}{:>10}{:>20}{:>16}{:>14}{:>13}{:>20}"


def definition_of(network: str) -> Any:
    """With the weights of its twin."""
    import torch

    from bench.export import DEFINITIONS

    torch.manual_seed(0)
    definition = DEFINITIONS[network]()
    definition.network.eval()
    torch.set_grad_enabled(False)
    return definition


def import_pytorch(network: str, backend: str, inductor_cache: str) -> Engine:
    """It also builds the network, so that loading is the compile alone.

    Freezing changes what Dynamo does on each call, so it is on for both backends.
    """
    os.environ |= {"TORCHINDUCTOR_FREEZING": "1", "TORCHINDUCTOR_CACHE_DIR": inductor_cache}
    import torch

    definition = definition_of(network)
    feed = [torch.from_numpy(array) for array in MODELS[network].feed().values()]

    def load(_: Path, threads: int) -> Run:
        torch.set_num_threads(threads)
        options = {"cache": False} if backend == "ferrule" else None
        compiled = torch.compile(definition.call, backend=backend, options=options, fullgraph=True, dynamic=False)
        compiled(*feed)

        def run(tensors: Mapping[str, Any]) -> list[Any]:
            results = compiled(*tensors.values())
            return list(results) if isinstance(results, tuple) else [results]

        return run

    return Engine(torch.__version__, load, upload=torch.from_numpy, download=torch.Tensor.numpy)


def import_exported(network: str) -> Engine:
    import torch

    import ferrule
    from bench.exporting import Exportable

    def load(_: Path, threads: int) -> Run:
        example = tuple(map(torch.from_numpy, MODELS[network].feed().values()))
        program = torch.export.export(Exportable(definition_of(network)), example)
        model = ferrule.load(program, threads=threads, cache=False)
        names = [port.name for port in model.inputs]
        return lambda arrays: list(model.run(dict(zip(names, arrays.values(), strict=True))).values())

    return Engine(ferrule.__version__, load)


def import_twin(feed: Feed) -> Engine:
    """Its sizes are fixed, as they are under `torch.compile`."""
    import ferrule

    def load(path: Path, threads: int) -> Run:
        model = ferrule.load(path, threads=threads, cache=False, shapes={name: x.shape for name, x in feed.items()})
        return lambda arrays: list(model.run(arrays).values())

    return Engine(ferrule.__version__, load)


def run_race(network: str, threads: int, rounds: int, inductor_cache: str | None, exported: bool) -> Race:
    path, feed = MODELS[network].path(), MODELS[network].feed()
    race = Race(network, threads, {})
    contestants = {}
    with ExitStack() as processes:
        cache = inductor_cache or processes.enter_context(TemporaryDirectory())
        engines = {backend: partial(import_pytorch, network, backend, cache) for backend in ("inductor", "ferrule")}
        engines["twin"] = partial(import_twin, feed)
        if exported:
            engines["exported"] = partial(import_exported, network)
        for name, engine in engines.items():
            contestants[name] = processes.enter_context(closing(Contestant(engine, path, feed, threads)))
            race.entries[name] = Entry([contestants[name].start()])
            check_agreement(race.entries[name].starts[0].outputs, race.entries["inductor"].starts[0].outputs)
        for turn in range(rounds):
            for name in race.rotation(turn):
                race.entries[name].turn_seconds.append(contestants[name].take_turn())
    return race


def describe(race: Race) -> str:
    first = {name: entry.starts[0].load_seconds for name, entry in race.entries.items()}
    return ROW.format(
        race.model,
        race.threads,
        f"{1e3 * min(race.entries['ferrule'].turn_seconds):.2f}",
        f"{race.speedup('ferrule', 'inductor'):.2f}x",
        f"{race.speedup('twin', 'ferrule'):.3f}",
        f"{first['ferrule']:.1f}",
        f"{first['inductor']:.1f}",
        f"{race.speedup('twin', 'exported'):.3f}" if "exported" in race.entries else "",
    )


def main() -> int:
    if find_spec("timm") is None:
        python = pytorch_environment(*EXPORT_REQUIREMENTS)
        return subprocess.call([python, "-m", "bench.pytorch_race", *sys.argv[1:]])
    parser = argparse.ArgumentParser(prog="python -m bench.pytorch_race", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=NETWORKS, default=NETWORKS)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--inductor-cache", help="a folder in which Inductor keeps its code between races")
    parser.add_argument("--exported", action="store_true")
    arguments = parser.parse_args()

    print(
        ROW.format(
            "model",
            "threads",
            "best ms",
            "speed vs Inductor",
            "time / twin's",
            "first, in s",
            "Inductor's",
            "exported / twin's",
        )
    )
    for threads in arguments.threads:
        leads = []
        for network in arguments.models:
            race = run_race(network, threads, arguments.rounds, arguments.inductor_cache, arguments.exported)
            leads.append(race.speedup("ferrule", "inductor"))
            print(describe(race), flush=True)
        print(ROW.format("geometric mean", threads, "", f"{geometric_mean(leads):.2f}x", "", "", "", ""))
    return 0


if __name__ == "__main__":
    sys.exit(main())
