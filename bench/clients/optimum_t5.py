"""optimum translates with T5, by beam search, and has the outputs written into its own tensors."""

from optimum.onnxruntime import ORTModelForSeq2SeqLM  # type: ignore[import-not-found]
from transformers import AutoTokenizer

from bench.clients import SENTENCES, Answer, Call, main


def load(folder: str) -> Call:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = ORTModelForSeq2SeqLM.from_pretrained(folder, use_io_binding=True)
    tasks = [f"translate English to German: {sentence}" for sentence in SENTENCES]

    def translate() -> Answer:
        tokens = model.generate(**tokenizer(tasks, padding=True, return_tensors="pt"), num_beams=2, max_new_tokens=40)
        return {"texts": tokenizer.batch_decode(tokens, skip_special_tokens=True)}

    return translate


if __name__ == "__main__":
    main(load)
