"""The engines behind one interface, all set to float32 and to the lowest latency.

Importing an engine is a step of its own, so that it is timed apart from loading a model.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.samples import Array, Feed

Run = Callable[[Feed], list[Array]]


@dataclass(frozen=True)
class Engine:
    version: str
    load: Callable[[Path, int], Run]  # from a model's path and a number of threads, with nothing cached


def import_ferrule() -> Engine:
    import ferrule

    def load(path: Path, threads: int) -> Run:
        model = ferrule.load(path, threads=threads)
        return lambda feed: list(model.run(feed).values())

    return Engine(ferrule.__version__, load)


def import_onnxruntime() -> Engine:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    def load(path: Path, threads: int) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3  # errors only
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda feed: session.run(None, feed)

    return Engine(onnxruntime.__version__, load)


def import_openvino() -> Engine:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or the import reports itself to a server
    import openvino

    def load(path: Path, threads: int) -> Run:
        # Without the precision hint, OpenVINO computes in bfloat16 where the CPU can.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
        return lambda feed: list(request.infer(feed, share_inputs=True, share_outputs=True).values())

    return Engine(openvino.__version__.partition("-")[0], load)


ENGINES = {"ferrule": import_ferrule, "onnxruntime": import_onnxruntime, "openvino": import_openvino}
REFERENCE = "onnxruntime"  # whose outputs and load time the others are compared with
