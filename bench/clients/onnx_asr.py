"""onnx-asr transcribes speech with Whisper, through I/O binding."""

import numpy as np
import onnx_asr  # type: ignore[import-not-found]

from bench.clients import Call, main


def load(folder: str, speech: str) -> Call:
    model, sound = onnx_asr.load_model("whisper", folder), np.load(speech)
    return lambda: {"text": model.recognize(sound, sample_rate=16000)}


if __name__ == "__main__":
    main(load)
