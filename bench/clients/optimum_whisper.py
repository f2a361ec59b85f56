"""optimum transcribes speech with Whisper."""

import numpy as np
from optimum.onnxruntime import ORTModelForSpeechSeq2Seq  # type: ignore[import-not-found]
from transformers import AutoProcessor

from bench.clients import Answer, Call, main


def load(folder: str, speech: str) -> Call:
    processor, model = AutoProcessor.from_pretrained(folder), ORTModelForSpeechSeq2Seq.from_pretrained(folder)
    sound = np.load(speech)

    def transcribe() -> Answer:
        tokens = model.generate(**processor(sound, sampling_rate=16000, return_tensors="pt"), language="en")
        return {"text": processor.decode(tokens[0], skip_special_tokens=True).strip()}

    return transcribe


if __name__ == "__main__":
    main(load)
