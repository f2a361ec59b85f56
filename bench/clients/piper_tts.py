"""piper-tts speaks a sentence, with both of its noises at zero so that the sound is repeatable."""

from piper import PiperVoice, SynthesisConfig  # type: ignore[import-not-found]

from bench.clients import SENTENCES, Answer, Call, main


def load(model: str, settings: str) -> Call:
    voice = PiperVoice.load(model, settings)

    def speak() -> Answer:
        (chunk,) = voice.synthesize(SENTENCES[2], SynthesisConfig(noise_scale=0, noise_w_scale=0))
        return {"samples": chunk.audio_float_array, "rate": chunk.sample_rate}

    return speak


if __name__ == "__main__":
    main(load)
