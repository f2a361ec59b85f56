"""rapidocr reads pages with the three models that it ships."""

from rapidocr import RapidOCR  # type: ignore[import-not-found]

from bench.clients import Answer, Call, main


def load(*pages: str) -> Call:
    engine = RapidOCR()

    def read() -> Answer:
        results = [engine(page) for page in pages]
        return {
            "texts": [text for result in results for text in result.txts],
            "boxes": [box.astype(int) for result in results for box in result.boxes],
            "scores": [score for result in results for score in result.scores],
        }

    return read


if __name__ == "__main__":
    main(load)
