"""Folders that hold a seeded decoder of one layer, as each exporter would write it, and a tokenizer of bytes."""

import json

import numpy as np
import onnx
import onnxruntime

START, END = 256, 257
VOCABULARY, WIDTH = 258, 32
TEMPLATE = (
    "{% for message in messages %}{{ bos_token + message.role[0] + message.content + eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}{{ bos_token }}a{% endif %}"
)

_GROUPED = """
    sums = ReduceSum<keepdims = 0>(attention_mask, axis_1)
    last = Sub(sums, one)
    last_keys = Cast<to = 6>(last)
    total_32 = Cast<to = 6>(total)
    q = MatMul(embedded, wq)
    k = MatMul(embedded, wk)
    v = MatMul(embedded, wv)
    attended, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention
        <num_heads = 2, kv_num_heads = 1, do_rotary = 1>
        (q, k, v, "past_key_values.0.key", "past_key_values.0.value", last_keys, total_32, cosines, sines)
"""
_SPELLED_OUT = """
    places = Gather(place_table, {positions})
    x = Add(embedded, places)
    heads = Unsqueeze(x, axis_1)
    q = MatMul(heads, wq_of_heads)
    k = MatMul(heads, wk)
    v = MatMul(heads, wv)
    "present.0.key" = Concat<axis = 2>("past_key_values.0.key", k)
    "present.0.value" = Concat<axis = 2>("past_key_values.0.value", v)
    turned = Transpose<perm = [0, 1, 3, 2]>("present.0.key")
    scores = MatMul(q, turned)
    key_columns = Range(zero, total, one)
    query_columns = Unsqueeze(columns, axis_1)
    is_before = LessOrEqual(key_columns, query_columns)
    mask = Unsqueeze(attention_mask, axes_1_2)
    is_kept = Cast<to = 9>(mask)
    is_seen = And(is_before, is_kept)
    masked = Where(is_seen, scores, lowest)
    shares = Softmax(masked)
    mixed = MatMul(shares, "present.0.value")
    side_by_side = Transpose<perm = [0, 2, 1, 3]>(mixed)
    attended = Reshape(side_by_side, merged_shape)
"""
# The sum of all embeddings so far is a state that no rewind can bring back.
_RUNNING_SUM = """
    own_sums = CumSum(embedded, one)
    all_sums = Add(own_sums, past_sum)
    added = ReduceSum(embedded, axis_1)
    present_sum = Add(past_sum, added)
    hidden = Add(attended, all_sums)
"""
SPELLINGS = "genai", "optimum", "hub", "no-positions", "recurrent"


def write_folder(folder, spelling="optimum", *, context=64, script=(), extra_input=None):
    """`script` has, for each position, the token that the model must then choose, or None."""
    model = _decoder(spelling, context, script, extra_input)
    file = folder / ("onnx/model.onnx" if spelling == "hub" else "model.onnx")
    file.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, file)
    if spelling == "genai":
        decoder = {"filename": "model.onnx", "inputs": {"input_ids": "input_ids"}, "outputs": {"logits": "logits"}}
        config = {"model": {"context_length": context, "eos_token_id": [END], "decoder": decoder}}
        write_json(folder / "genai_config.json", config)
    else:
        write_json(folder / "config.json", {"max_position_embeddings": context, "eos_token_id": END})
    write_json(folder / "tokenizer.json", _tokenizer())
    write_json(folder / "tokenizer_config.json", {"bos_token": "<s>", "eos_token": {"content": "</s>"}})
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def write_json(path, contents):
    path.write_text(json.dumps(contents))


def saying(text, after):
    """A script by which the model follows a prompt of `after` tokens with this text, and ends."""
    return [None] * (after - 1) + [*(text.encode() if isinstance(text, str) else text), END]


def reference_tokens(folder, prompt, count):
    """The greedy tokens of ONNX Runtime, which is given the whole text and no cache at each step."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(next(folder.rglob("model.onnx")), options)
    empty = np.zeros((1, 1, 0, 16), np.float32)
    text = list(prompt)
    for _ in range(count):
        feed = {
            "input_ids": np.array([text]),
            "attention_mask": np.ones((1, len(text)), np.int64),
            "position_ids": np.arange(len(text))[None],
            "num_logits_to_keep": np.array(1),
            "past_key_values.0.key": empty,
            "past_key_values.0.value": empty,
            "past_sum": np.zeros((1, 1, WIDTH), np.float32),
        }
        (logits,) = session.run(["logits"], {port.name: feed[port.name] for port in session.get_inputs()})
        text.append(int(logits[0, -1].argmax()))
    return text[len(prompt) :]


def _decoder(spelling, context, script, extra_input):
    inputs = ["int64[batch, new] input_ids", "int64[batch, total_length] attention_mask"]
    outputs = [f"float[batch, new, {VOCABULARY}] logits"]
    for kind in "key", "value":
        inputs.append(f'float[batch, 1, past, 16] "past_key_values.0.{kind}"')
        outputs.append(f'float[batch, 1, total_length, 16] "present.0.{kind}"')
    positions = "position_ids" if spelling in ("optimum", "recurrent") else "columns"
    if spelling == "hub":
        # The Hub's models may take positions and still use GroupQueryAttention, which wants its pads on the right.
        inputs += ["int64[batch, new] position_ids", "int64 num_logits_to_keep"]
    elif positions == "position_ids":
        inputs.append("int64[batch, new] position_ids")
    if spelling == "recurrent":
        inputs.append(f"float[batch, 1, {WIDTH}] past_sum")
        outputs.append(f"float[batch, 1, {WIDTH}] present_sum")
    if extra_input:
        inputs.append(f"float[1] {extra_input}")
    body = f"""
        mask_shape = Shape(attention_mask)
        total = Gather(mask_shape, one)
        ids_shape = Shape(input_ids)
        count = Gather(ids_shape, one)
        first = Sub(total, count)
        columns = Range(first, total, one)
        embedded = Gather(token_table, input_ids)
        {_GROUPED if spelling in ("genai", "hub") else _SPELLED_OUT.format(positions=positions)}
        {_RUNNING_SUM if spelling == "recurrent" else "hidden = Identity(attended)"}
        free = MatMul(hidden, wo)
        {f"forced = Gather(script, {positions}) logits = Add(free, forced)" if script else "logits = Identity(free)"}
    """
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
        f"decoder ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {body} }}"
    )
    used = {name for node in model.graph.node for name in node.input}
    constants = _constants(context, script).items()
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in constants if name in used)
    return model


def _constants(context, script):
    random = np.random.default_rng(0)
    angles = np.outer(np.arange(context), 0.5 ** np.arange(8))
    forced = np.zeros((context, VOCABULARY))
    for position, token in enumerate(script):
        if token is not None:
            forced[position, token] = 1000
    floats = {
        "token_table": random.normal(size=(VOCABULARY, WIDTH)),
        "place_table": random.normal(size=(context, WIDTH)),
        "wq": random.normal(0, 0.3, (WIDTH, WIDTH)),
        "wq_of_heads": random.normal(0, 0.1, (2, WIDTH, 16)),
        "wk": random.normal(0, 0.2, (WIDTH, 16)),
        "wv": random.normal(0, 0.2, (WIDTH, 16)),
        "wo": random.normal(0, 0.3, (WIDTH, VOCABULARY)),
        "cosines": np.cos(angles),
        "sines": np.sin(angles),
        "script": forced,
        "lowest": np.finfo(np.float32).min,
    }
    integers = {"zero": 0, "one": 1, "axis_1": [1], "axes_1_2": [1, 2], "merged_shape": [0, 0, WIDTH]}
    return {name: np.array(x, np.float32) for name, x in floats.items()} | {
        name: np.array(x, np.int64) for name, x in integers.items()
    }


def _tokenizer():
    """The id of a byte is its value. GPT-2's alphabet spells the bytes that do not print with characters from 256."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    stand_ins = iter(range(256, 512))
    vocabulary = {chr(byte if byte in printable else next(stand_ins)): byte for byte in range(256)}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    return {
        "version": "1.0",
        "added_tokens": [{"id": START, "content": "<s>", **flags}, {"id": END, "content": "</s>", **flags}],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
