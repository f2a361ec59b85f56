"""silero-vad finds speech, 32 ms at a time."""

import numpy as np
import torch
from silero_vad import get_speech_timestamps, load_silero_vad  # type: ignore[import-not-found]

from bench.clients import Call, main


def load(speech: str) -> Call:
    model, sound = load_silero_vad(onnx=True), torch.from_numpy(np.load(speech))
    return lambda: {"spans": get_speech_timestamps(sound, model)}


if __name__ == "__main__":
    main(load)
