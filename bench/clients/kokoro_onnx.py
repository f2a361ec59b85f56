"""kokoro-onnx speaks a sentence."""

from kokoro_onnx import Kokoro  # type: ignore[import-not-found]

from bench.clients import SENTENCES, Answer, Call, main


def load(model: str, voices: str) -> Call:
    kokoro = Kokoro(model, voices)

    def speak() -> Answer:
        samples, rate = kokoro.create(SENTENCES[0], voice="average", lang="en-us", trim=False)
        return {"samples": samples, "rate": rate}

    return speak


if __name__ == "__main__":
    main(load)
