"""The benchmark's figures as tables and a chart."""

from xml.etree import ElementTree

from bench.publish import chart_of, results


def race(model, speedups, group="tuning", load_ms=10.0):
    figures = dict.fromkeys(("run_ms", "first_result_ms", "first_result_ratio", "peak_mb", "peak_ratio"), 1.0)
    engines = {"onnxruntime": figures | {"load_ms": 1.0}}
    if speedups:
        engines["ferrule"] = figures | {"load_ms": load_ms, "speedup_over": dict(enumerate(speedups))}
    failures = {} if speedups else {"ferrule": "no"}
    names = {"model": model, "description": model, "set": group}
    ways = {"frl": figures | {"first_result_ratio": 0.25}, "cache": figures | {"peak_ratio": 1.5}} if speedups else {}
    return names | {"warm_starts": ways, "threads": 1, "engines": engines, "failures": failures, "limit": None}


RUN = {
    "machine": "a machine",
    "versions": {"ferrule": "1", "onnxruntime": "2"},
    "target": "host",
    "races": [
        race("won", [9.0, 8.0]),
        race("lost <&>", [0.5, 3.0]),
        race("broken", None),
        race("new", [1.25], "held-out"),
        race("transformer-12", [1.0], "depth"),
        race("transformer-120", [1.0], "depth", load_ms=70.0),
    ],
}


def test_the_tables_keep_losses_and_failures():
    page = results([RUN], "chart.svg")
    assert "| Tuning set of 3, less 1 that failed | 1 | 2.00x (0.50x) |" in page
    assert "| Held-out set of 1 | 1 | 1.25x (1.25x) |" in page
    assert "| lost <&> | 1 | 1.000 | 1.000 |  | **0.50x** |" in page
    assert "| broken | 1 | failed |" in page
    assert "| Ferrule | 1 | 10 | 70 | 7.0x |" in page
    assert "| Tuning set, from a `.frl` file | 1 | 0.25x | 1.00x |" in page
    assert "| won | 1 | 1 (0.25x) | 1 (1.00x) | 1 (1.00x) | 1 (**1.50x**) |" in page


def test_the_chart_labels_every_bar():
    labels = set(ElementTree.fromstring(chart_of(RUN)).itertext())
    assert {"won", "8.00", "lost <&>", "0.50", "broken", "failed", "new", "1.25"} <= labels
