"""faster-whisper finds speech with the voice detector that it ships."""

import numpy as np
from faster_whisper.vad import VadOptions, get_speech_timestamps  # type: ignore[import-not-found]

from bench.clients import Call, main


def load(speech: str) -> Call:
    sound = np.load(speech)
    return lambda: {"spans": get_speech_timestamps(sound, VadOptions(min_silence_duration_ms=300, speech_pad_ms=30))}


if __name__ == "__main__":
    main(load)
