"""fastembed embeds documents, in this process or in a given number of others."""

from fastembed import TextEmbedding  # type: ignore[import-not-found]

from bench.clients import SENTENCES, Call, main


def load(folder: str, workers: str | None = None) -> Call:
    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=folder, lazy_load=bool(workers))
    documents = [f"{number}. {sentence}" for number in range(16) for sentence in SENTENCES]
    return lambda: {"embeddings": list(model.embed(documents, batch_size=8, parallel=workers and int(workers)))}


if __name__ == "__main__":
    main(load)
