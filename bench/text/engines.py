"""`python -m bench.text.engines ENGINE MODEL SEQUENCES LENGTH THREADS` times one engine, and prints JSON.

Each engine is a function that loads a model and returns a `Generate`. It imports its own library, as the environments
differ.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice, pairwise
from statistics import median

import numpy as np

from bench.contestant import peak_bytes

PROMPT_CHUNK = 512
STEPS = 48

Prompts = list[list[int]]
# Yields once each sequence has one more token, chosen greedily.
Generate = Callable[[Prompts], Iterator[object]]


def ferrule(folder: str, prompts: Prompts, threads: int, **options: object) -> Generate:
    import ferrule

    generator = ferrule.TextGenerator(folder, threads=threads, **options)

    def generate(prompts: Prompts) -> Iterator[object]:
        generator.reset()
        return islice(generator.generate_tokens(prompts, ignore_eos=True), len(prompts) - 1, None, len(prompts))

    return generate


def genai(folder: str, prompts: Prompts, threads: int) -> Generate:
    import onnxruntime_genai as og  # type: ignore[import-not-found]

    config = og.Config(folder)
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
    model = og.Model(config)

    def generate(prompts: Prompts) -> Iterator[object]:
        # A cache that is no longer than it need be, and a prompt in chunks, give it its least memory.
        length = len(prompts[0]) + STEPS + 2
        parameters = og.GeneratorParams(model)
        parameters.set_search_options(max_length=length, min_length=length, batch_size=len(prompts), do_sample=False)
        generator = og.Generator(model, parameters)
        ids = np.array(prompts, np.int32)
        for first in range(0, ids.shape[1], PROMPT_CHUNK):
            generator.append_tokens(np.ascontiguousarray(ids[:, first : first + PROMPT_CHUNK]))
        while True:
            yield generator.generate_next_token()

    return generate


def llama_cpp(file: str, prompts: Prompts, threads: int, flash_attention: bool) -> Generate:
    import llama_cpp as api  # type: ignore[import-not-found]

    api.llama_backend_init()
    model = api.llama_model_load_from_file(file.encode(), api.llama_model_default_params())
    vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
    settings = api.llama_context_default_params()
    settings.n_ctx, settings.n_seq_max = len(prompts) * (len(prompts[0]) + STEPS + 2), len(prompts)
    settings.n_threads = settings.n_threads_batch = threads
    settings.flash_attn_type = int(flash_attention)
    context = api.llama_init_from_model(model, settings)
    batch = api.llama_batch_init(PROMPT_CHUNK, 0, 1)

    def decode(entries: list[tuple[int, int, int]], last_position: int) -> list[int]:
        """Each entry is a token, its position and its sequence. Those at the last position give the next tokens."""
        batch.n_tokens = len(entries)
        for i, (token, position, sequence) in enumerate(entries):
            batch.token[i], batch.pos[i], batch.logits[i] = token, position, position == last_position
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, sequence
        if api.llama_decode(context, batch):
            raise RuntimeError("llama_decode failed")
        rows = (api.llama_get_logits_ith(context, i) for i, entry in enumerate(entries) if entry[1] == last_position)
        return [int(np.ctypeslib.as_array(row, (vocabulary,)).argmax()) for row in rows]

    def generate(prompts: Prompts) -> Iterator[object]:
        api.llama_memory_clear(api.llama_get_memory(context), False)
        entries = [(token, i, sequence) for sequence, prompt in enumerate(prompts) for i, token in enumerate(prompt)]
        for position in count(len(prompts[0])):
            chunks = (entries[first : first + PROMPT_CHUNK] for first in range(0, len(entries), PROMPT_CHUNK))
            tokens = [token for chunk in chunks for token in decode(chunk, position - 1)]
            yield tokens
            entries = [(token, position, sequence) for sequence, token in enumerate(tokens)]

    return generate


LOADERS: dict[str, Callable[[str, Prompts, int], Generate]] = {
    "ferrule": ferrule,
    "ferrule-float16": partial(ferrule, kv_cache="float16"),
    "genai": genai,
    "genai-exec": genai,
    "llama.cpp": partial(llama_cpp, flash_attention=True),
    "llama.cpp-no-flash": partial(llama_cpp, flash_attention=False),
}


def measure(engine: str, model: str, sequences: int, length: int, threads: int) -> dict[str, float]:
    prompts = np.random.default_rng(0).integers(100, 40_000, (sequences, length)).tolist()
    generate = LOADERS[engine](model, prompts, threads)
    # Other tokens, so that no engine can reuse the work of warming up.
    list(zip(range(3), generate([[token + 1 for token in prompt[:32]] for prompt in prompts]), strict=False))
    times = [time.perf_counter()]
    times += [time.perf_counter() for _ in zip(range(STEPS + 1), generate(prompts), strict=False)]
    prompt_seconds, *step_seconds = (end - start for start, end in pairwise(times))
    return {
        "prompt": sequences * length / prompt_seconds,
        "decoding": sequences / median(step_seconds),
        "peak_mb": peak_bytes() / 2**20,
    }


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:6]))))
