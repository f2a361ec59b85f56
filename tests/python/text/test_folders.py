"""Which folders TextGenerator takes, and what it says of the others."""

import codecs
import sys

import onnx
import pytest
from command import command
from tiny_decoders import END, saying, write_folder, write_json

import ferrule

HELLO = [{"role": "user", "content": "Hi"}]


def load(folder, **options):
    return ferrule.TextGenerator(folder, threads=1, **options)


def test_importing_ferrule_does_not_import_text_generation():
    script = "import ferrule, sys; print('ferrule._text' in sys.modules, ferrule.TextGenerator.__name__)"
    assert command(sys.executable, "-c", script) == "False TextGenerator\n"


@pytest.mark.parametrize("spelling", ["genai", "optimum"])
def test_files_with_a_bom_read_as_clean_ones(tmp_path, spelling):
    folder = write_folder(tmp_path, spelling, script=saying("ok", after=7))
    for file in *folder.glob("*.json"), folder / "chat_template.jinja":
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes())
    assert "".join(load(folder).generate(HELLO)) == "ok"


def test_one_of_several_models_is_chosen_by_its_path(tmp_path):
    folder = write_folder(tmp_path, "hub", script=saying("ok", after=7))
    file = (folder / "onnx/model.onnx").rename(folder / "onnx/model_q4.onnx")
    with pytest.raises(ferrule.InputError, match=r"one of its models: onnx/model_q4\.onnx"):
        load(folder)
    assert "".join(load(file).generate(HELLO)) == "ok"


def test_every_config_may_name_tokens_that_end_a_text(tmp_path):
    write_json(write_folder(tmp_path) / "generation_config.json", {"eos_token_id": [5, 6]})
    assert load(tmp_path).eos_tokens == {5, 6, END}


@pytest.mark.parametrize(
    ("name", "contents", "error", "message"),
    [
        ("notes.txt", "", ferrule.InputError, r"neither genai_config\.json nor config\.json"),
        ("config.json", "{}", ferrule.InputError, r"has no model\.onnx or onnx/model\.onnx"),
        ("config.json", "{", ferrule.ModelError, r"config\.json\" is not JSON"),
        ("config.json", "[]", ferrule.ModelError, "does not hold a JSON object"),
        ("config.json", '{"is_encoder_decoder": true}', ferrule.UnsupportedError, "encoder-decoder"),
        ("genai_config.json", '{"model": {"encoder": {}}}', ferrule.UnsupportedError, "encoder-decoder"),
        ("genai_config.json", '{"model": 1}', ferrule.ModelError, "not an object"),
        ("genai_config.json", '{"model": {"decoder": {"filename": "a.onnx"}}}', ferrule.InputError, r"no a\.onnx"),
    ],
)
def test_another_kind_of_folder_is_refused(tmp_path, name, contents, error, message):
    (tmp_path / name).write_text(contents)
    with pytest.raises(error, match=message):
        load(tmp_path)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(ferrule.InputError, match=r'there is no folder ".*absent"'):
        load(tmp_path / "absent")


@pytest.mark.parametrize(("output", "message"), [("logits", "has no KV cache"), ("states", "is not a text decoder")])
def test_another_kind_of_model_is_refused(tmp_path, output, message):
    graph = f"g (int64[b, n] input_ids) => (float[b, n] {output}) {{ {output} = Cast<to = 1>(input_ids) }}"
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + graph)
    onnx.save(model, write_folder(tmp_path) / "model.onnx")
    with pytest.raises(ferrule.UnsupportedError, match=message):
        load(tmp_path)


def test_an_unknown_input_is_named(tmp_path):
    with pytest.raises(ferrule.UnsupportedError, match="cannot supply: pixel_values"):
        load(write_folder(tmp_path, extra_input="pixel_values"))


def test_a_model_that_fails_to_load_gives_the_error_of_the_loader(tmp_path):
    file = write_folder(tmp_path) / "model.onnx"
    file.write_bytes(file.read_bytes()[:1000])
    with pytest.raises(ferrule.ModelError) as expected:
        ferrule.load(file)
    with pytest.raises(ferrule.ModelError) as raised:
        load(tmp_path)
    assert str(raised.value) == str(expected.value)


def test_only_text_needs_a_tokenizer(tmp_path):
    file = write_folder(tmp_path, script=saying([7], after=1)) / "tokenizer.json"
    file.unlink()
    generator = load(tmp_path)
    assert list(generator.generate_tokens([1])) == [7]
    with pytest.raises(ferrule.InputError, match=r"has no tokenizer\.json"):
        generator.generate("Hi")
    file.write_text("{}")
    with pytest.raises(ferrule.ModelError, match="is not a tokenizer"):
        generator.generate("Hi")


@pytest.mark.parametrize("package", ["tokenizers", "jinja2"])
def test_only_text_needs_the_extra(tmp_path, monkeypatch, package):
    write_folder(tmp_path, script=saying([7], after=1))
    monkeypatch.setitem(sys.modules, package, None)
    generator = load(tmp_path)
    assert list(generator.generate_tokens([1])) == [7]
    with pytest.raises(ferrule.UnsupportedError, match=rf"(?s)needs the package {package}.*ferrule\[text\]"):
        generator.generate(HELLO)


def test_a_closed_generator_refuses_to_run(tmp_path):
    with load(write_folder(tmp_path)) as generator:
        assert len(list(generator.generate_tokens([1], max_tokens=1, ignore_eos=True))) == 1
    with pytest.raises(ferrule.InputError, match="closed"):
        next(generator.generate_tokens([1]))
