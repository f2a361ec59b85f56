"""sherpa-onnx finds speech with Silero's detector, through the C API."""

import numpy as np
import sherpa_onnx  # type: ignore[import-not-found]

from bench.clients import Answer, Call, main


def load(model: str, speech: str) -> Call:
    config = sherpa_onnx.VadModelConfig(sherpa_onnx.SileroVadModelConfig(model), sample_rate=16000)
    detector, sound = sherpa_onnx.VoiceActivityDetector(config), np.load(speech)
    window = config.silero_vad.window_size

    def detect() -> Answer:
        detector.reset()
        for start in range(0, len(sound), window):
            detector.accept_waveform(sound[start : start + window])
        detector.flush()
        spans = []
        while not detector.empty():
            spans.append({"start": detector.front.start, "length": len(detector.front.samples)})
            detector.pop()
        return {"spans": spans}

    return detect


if __name__ == "__main__":
    main(load)
