"""sentence-transformers embeds sentences with its ONNX backend."""

from sentence_transformers import SentenceTransformer  # type: ignore[import-not-found]

from bench.clients import SENTENCES, Call, main


def load(folder: str) -> Call:
    model = SentenceTransformer(folder, backend="onnx")
    return lambda: {"embeddings": model.encode(SENTENCES)}


if __name__ == "__main__":
    main(load)
