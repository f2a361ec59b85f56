"""sherpa-onnx speaks with a Piper voice, through the C API, with no noise so that the sound is repeatable."""

import sherpa_onnx  # type: ignore[import-not-found]

from bench.clients import Answer, Call, main


def load(folder: str, text: str, phonemes: str) -> Call:
    voice = sherpa_onnx.OfflineTtsVitsModelConfig(
        model=f"{folder}/model.onnx", tokens=f"{folder}/tokens.txt", noise_scale=0, noise_scale_w=0
    )
    speaker = sherpa_onnx.OfflineTts(sherpa_onnx.OfflineTtsConfig(sherpa_onnx.OfflineTtsModelConfig(vits=voice)))
    request = sherpa_onnx.GenerationConfig()
    request.phoneme_codepoints = [list(map(ord, phonemes))]

    def speak() -> Answer:
        audio = speaker.generate(text, request)
        return {"samples": audio.samples, "rate": audio.sample_rate}

    return speak


if __name__ == "__main__":
    main(load)
