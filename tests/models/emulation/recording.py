"""A pytest plugin that records what tests do with their models, so that it can be done again on another CPU."""

import copy
import os
import pickle
from dataclasses import dataclass, field
from pathlib import Path

import ferrule


@dataclass
class Recording:
    test: str
    source: bytes
    options: dict
    feeds: list[dict] = field(default_factory=list)
    results: list[dict | ferrule.Error] = field(default_factory=list)
    samples: list[dict] = field(default_factory=list)
    """The feeds for which the model was compiled again."""


recordings = {}
load = ferrule.load


def load_and_record(source, **options):
    model = load(source, **options)
    if hasattr(source, "SerializeToString"):
        source = source.SerializeToString()
    is_usual = options.get("passes") != [] and options.get("target", "host") == "host"
    if isinstance(source, bytes) and is_usual:
        kept = {name: value for name, value in options.items() if name not in ("threads", "target", "cache")}
        key = (source, repr(kept))
        if key not in recordings:
            recordings[key] = Recording(os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)"), source, kept)
            model.run = recorded_run(model, recordings[key])
    return model


def recorded_run(model, recording):
    run = model.run

    def run_and_record(feed):
        compiles = model.report()["compiles"]
        try:
            result = run(feed)
        except ferrule.InputError as error:
            result = error
        recording.feeds.append(copy.deepcopy(feed))
        recording.results.append(copy.deepcopy(result))
        if isinstance(result, ferrule.Error):
            raise result
        if model.report()["compiles"] > compiles:
            recording.samples.append(recording.feeds[-1])
        return result

    return run_and_record


def pytest_addoption(parser):
    parser.addoption("--record-to", type=Path)


def pytest_configure():
    ferrule.load = load_and_record


def pytest_sessionfinish(session):
    made = [recording for recording in recordings.values() if recording.feeds]
    session.config.getoption("--record-to").write_bytes(pickle.dumps(made))
