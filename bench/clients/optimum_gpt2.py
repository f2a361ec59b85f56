"""optimum continues a text with a decoder."""

from optimum.onnxruntime import ORTModelForCausalLM  # type: ignore[import-not-found]
from transformers import AutoTokenizer

from bench.clients import Answer, Call, main


def load(folder: str) -> Call:
    tokenizer, model = AutoTokenizer.from_pretrained(folder), ORTModelForCausalLM.from_pretrained(folder)

    def generate() -> Answer:
        prompt = tokenizer("The best thing about living in Edinburgh is", return_tensors="pt")
        tokens = model.generate(**prompt, max_new_tokens=24, do_sample=False, pad_token_id=tokenizer.eos_token_id)
        return {"text": tokenizer.decode(tokens[0])}

    return generate


if __name__ == "__main__":
    main(load)
