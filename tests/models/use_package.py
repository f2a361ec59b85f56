"""Uses a package that was written for ONNX Runtime: `python use_package.py ENGINE PACKAGE FILE...`.

It prints, as JSON, the package's answer and what shows which engine did the work. It runs in the environment that holds
PyTorch, because silero-vad needs that.
"""

import json
import sys
from pathlib import Path

import torch  # first: conda-forge's build needs its own libstdc++, and an engine would load the system's


def rapidocr(files):
    from rapidocr_onnxruntime import RapidOCR

    read = RapidOCR()
    return [{"box": box, "text": text, "score": float(score)} for file in files for box, text, score in read(file)[0]]


def silero_vad(files):
    import numpy as np
    from silero_vad import get_speech_timestamps, load_silero_vad

    model = load_silero_vad(onnx=True)
    return [get_speech_timestamps(torch.from_numpy(np.load(file)), model) for file in files]


def magika(files):
    from magika import Magika

    return [{"label": result.output.label, "score": result.score} for result in Magika().identify_paths(files)]


def main(engine, package, *files):
    if engine == "ferrule":
        import ferrule.onnxruntime

        ferrule.onnxruntime.install()
    import onnxruntime

    sessions = set()
    run = onnxruntime.InferenceSession.run

    def recording_run(session, *arguments, **options):
        sessions.add(session)
        return run(session, *arguments, **options)

    onnxruntime.InferenceSession.run = recording_run
    answer = {"rapidocr": rapidocr, "silero-vad": silero_vad, "magika": magika}[package](list(files))
    evidence = {
        "sessions_run": [type(session).__module__.partition(".")[0] for session in sessions],
        "onnxruntime_in_memory": "onnxruntime_pybind11_state" in Path("/proc/self/maps").read_text(),
    }
    print(json.dumps({"answer": answer, **evidence}))


if __name__ == "__main__":
    main(*sys.argv[1:])
