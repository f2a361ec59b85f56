"""magika names the types of files."""

from magika import Magika  # type: ignore[import-not-found]

from bench.clients import Answer, Call, main


def load(*files: str) -> Call:
    magika = Magika()

    def identify() -> Answer:
        results = magika.identify_paths(files)
        return {"labels": [each.output.label for each in results], "scores": [each.score for each in results]}

    return identify


if __name__ == "__main__":
    main(load)
