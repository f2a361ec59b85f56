"""nudenet labels the parts of a photograph with the model that it ships."""

from nudenet import NudeDetector  # type: ignore[import-not-found]

from bench.clients import Answer, Call, main


def load(photograph: str) -> Call:
    detector = NudeDetector()

    def detect() -> Answer:
        parts = detector.detect(photograph)
        return {field: [part[field] for part in parts] for field in ("class", "box", "score")}

    return detect


if __name__ == "__main__":
    main(load)
