"""onnxruntime-genai answers a question, through the C API."""

import json

import onnxruntime_genai as og  # type: ignore[import-not-found]

from bench.clients import Answer, Call, main


def load(folder: str) -> Call:
    model = og.Model(folder)
    tokenizer = og.Tokenizer(model)
    chat = json.dumps([{"role": "user", "content": "What is the capital of France, and what is it known for?"}])
    prompt = tokenizer.encode(tokenizer.apply_chat_template(chat, add_generation_prompt=True))

    def reply() -> Answer:
        parameters = og.GeneratorParams(model)
        parameters.set_search_options(max_length=len(prompt) + 32, do_sample=False)
        generator = og.Generator(model, parameters)
        generator.append_tokens(prompt)
        logits = generator.get_logits().ravel().copy()
        while not generator.is_done():
            generator.generate_next_token()
        return {"text": tokenizer.decode(generator.get_sequence(0)[len(prompt) :]), "first_logits": logits}

    return reply


if __name__ == "__main__":
    main(load)
