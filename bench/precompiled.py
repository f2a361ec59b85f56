"""The two ways for Ferrule to start without compiling: from a .frl file, and from its disk cache."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from bench.arrays import Array, Feed
from bench.contestant import Contestant, EngineError, Start
from bench.engines import Engine, Run


def prepare(folder: Path, path: Path, feed: Feed, threads: int, target: str) -> None:
    """Leaves both in `folder`, with the variant that the feed needs."""
    _start(partial(_import_saving, folder, target), path, feed, threads)


def start(way: str, folder: Path, path: Path, feed: Feed, threads: int, target: str) -> Start:
    if way == "frl":
        return _start(_import_precompiled, folder / "model.frl", feed, threads)
    return _start(partial(_import_precompiled, folder, target), path, feed, threads)


def _start(import_engine: Callable[[], Engine], path: Path, feed: Feed, threads: int) -> Start:
    with closing(Contestant(import_engine, path, feed, threads)) as contestant:
        return contestant.start()


def _import_saving(folder: Path, target: str) -> Engine:
    import ferrule

    def load(path: Path, threads: int) -> Run:
        model = ferrule.load(path, target=target, threads=threads, cache=folder)

        def run(feed: Feed) -> list[Array]:
            outputs = model.run(feed)
            model.save(folder / "model.frl")
            return list(outputs.values())

        return run

    return Engine(ferrule.__version__, load)


def _import_precompiled(cache: Path | bool = True, target: str = "host") -> Engine:
    import ferrule

    def load(path: Path, threads: int) -> Run:
        model = ferrule.load(path, target=target, threads=threads, cache=cache)

        def run(feed: Feed) -> list[Array]:
            outputs = model.run(feed)
            if "libferrule_codegen" in Path("/proc/self/maps").read_text():
                raise EngineError("it loaded the compiler")
            return list(outputs.values())

        return run

    return Engine(ferrule.__version__, load)
