"""Unmodified models from torchvision, timm and transformers, each as one graph with nothing left to PyTorch."""

import inspect
from functools import partial

import pytest
import timm
import torch
import torchvision
import transformers
from torch.utils import _pytree as pytree

import ferrule
from bench.agreement import check_agreement
from bench.exporting import calibrated, perturb

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def on_images(network, size):
    for parameter in network.parameters():
        if not parameter.any():  # as some heads are, which would hide all that comes before them
            parameter.normal_(0, 0.1)
    name = next(iter(inspect.signature(network.forward).parameters))
    images = torch.randn(2, 2, 3, size, size)
    return calibrated(network, (size, size), images[0]).eval(), {name: images[1]}


def from_torchvision(name, size=64, **settings):
    return on_images(torchvision.models.get_model(name, weights=None, **settings), size)


def from_timm(name, size=64, **settings):
    if settings.get("pretrained"):
        return timm.create_model(name, **settings).eval(), {"x": torch.randn(2, 3, size, size)}
    return on_images(timm.create_model(name, **settings), size)


def tokens(batch=2, length=9):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, -3:] = 0
    return {"input_ids": torch.randint(100, 900, (batch, length)), "attention_mask": mask}


def pretrained(kind, name, inputs):
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32).eval(), inputs()


def small_decoder(kind, **settings):
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(kind, vocab_size=1000, intermediate_size=96, **sizes, **settings)
    network = transformers.AutoModelForCausalLM.from_config(config).eval()
    perturb(network)
    return network, tokens()


def with_decoder(inputs):
    return lambda: {**inputs(), "decoder_input_ids": torch.randint(100, 900, (len(next(iter(inputs().values()))), 4))}


NETWORKS = {
    "mobilenet_v2": partial(from_torchvision, "mobilenet_v2"),
    "mobilenet_v3_large": partial(from_torchvision, "mobilenet_v3_large"),
    "efficientnet_b0": partial(from_torchvision, "efficientnet_b0"),
    "convnext_tiny": partial(from_torchvision, "convnext_tiny"),
    "regnet_y_1_6gf": partial(from_torchvision, "regnet_y_1_6gf"),
    "shufflenet_v2_x0_5": partial(from_torchvision, "shufflenet_v2_x0_5"),
    "squeezenet1_1": partial(from_torchvision, "squeezenet1_1", 75),
    "googlenet": partial(from_torchvision, "googlenet", init_weights=False, aux_logits=False),
    "alexnet": partial(from_torchvision, "alexnet", 100),
    "swin_t": partial(from_torchvision, "swin_t", 96),
    "vit_b_32": partial(from_torchvision, "vit_b_32", image_size=64),
    "lraspp": partial(from_torchvision, "lraspp_mobilenet_v3_large", 72, weights_backbone=None),
    "resnet18": partial(from_timm, "resnet18.a1_in1k", pretrained=True),
    "resnet50": partial(from_timm, "resnet50.a1_in1k", pretrained=True),
    "deit_tiny": partial(from_timm, "deit_tiny_patch16_224", img_size=64),
    "mixer_s32": partial(from_timm, "mixer_s32_224", img_size=64),
    "poolformer_s12": partial(from_timm, "poolformer_s12"),
    "mobilevit_xxs": partial(from_timm, "mobilevit_xxs", 128),
    "nf_resnet26": partial(from_timm, "nf_resnet26"),
    "tf_efficientnet_lite0": partial(from_timm, "tf_efficientnet_lite0", 75),
    "bert": partial(pretrained, "BertModel", "google-bert/bert-base-uncased", tokens),
    "minilm": partial(pretrained, "AutoModel", "sentence-transformers/all-MiniLM-L6-v2", tokens),
    "distilgpt2": partial(pretrained, "GPT2LMHeadModel", "distilbert/distilgpt2", tokens),
    "t5": partial(pretrained, "T5ForConditionalGeneration", "google-t5/t5-small", with_decoder(tokens)),
    "vit": partial(
        pretrained,
        "ViTForImageClassification",
        "google/vit-base-patch16-224",
        lambda: {"pixel_values": torch.randn(1, 3, 224, 224)},
    ),
    "detr": partial(
        pretrained,
        "DetrForObjectDetection",
        "facebook/detr-resnet-50",
        lambda: {"pixel_values": torch.randn(1, 3, 96, 128)},
    ),
    "whisper": partial(
        pretrained,
        "WhisperForConditionalGeneration",
        "openai/whisper-tiny",
        with_decoder(lambda: {"input_features": torch.randn(1, 80, 3000)}),
    ),
    "wav2vec2": partial(
        pretrained, "Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h", lambda: {"input_values": torch.randn(1, 8000)}
    ),
    "qwen3": partial(small_decoder, "qwen3", head_dim=16),
    "gemma2": partial(small_decoder, "gemma2", head_dim=16, sliding_window=4),
}


def arrays_in(results):
    """A cache of keys and values is no tree, and is left out."""
    return [leaf.numpy() for leaf in pytree.tree_leaves(results) if torch.is_tensor(leaf)]


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_agrees_with_eager_pytorch(name, log):
    network, inputs = NETWORKS[name]()
    compiled = torch.compile(network, backend="ferrule", fullgraph=True, options={"cache": False})
    check_agreement(arrays_in(compiled(**inputs)), arrays_in(network(**inputs)))
    assert (len(log.models), log.warnings) == (1, [])
    assert len(log.models[0].inputs) <= len(inputs)


@pytest.mark.parametrize("name", ["resnet18", "minilm"])
def test_a_new_batch_or_length_compiles_nothing(name, log):
    network, inputs = NETWORKS[name]()
    compiled = torch.compile(network, backend="ferrule", fullgraph=True)
    for batch, length in (2, 9), (3, 17), (5, 4):
        inputs = tokens(batch, length) if name == "minilm" else {"x": torch.randn(batch, 3, 64, 64)}
        for tensor in inputs.values():
            torch._dynamo.mark_dynamic(tensor, [0, 1] if name == "minilm" else [0])
        check_agreement(arrays_in(compiled(**inputs)), arrays_in(network(**inputs)))
    assert ([model.report()["compiles"] for model in log.models], log.warnings) == ([1], [])


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_smollm_generates_the_same_text(cache, log):
    network = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32).eval()
    prompt = transformers.AutoTokenizer.from_pretrained(SMOLLM)("The capital of France is", return_tensors="pt")
    settings = {"max_new_tokens": 12, "do_sample": False, "cache_implementation": cache, "disable_compile": True}
    expected = network.generate(**prompt, **settings)
    network.forward = torch.compile(network.forward, backend="ferrule", fullgraph=True, options={"cache": False})
    assert network.generate(**prompt, **settings).tolist() == expected.tolist()
    # PyTorch has a graph for the prompt, one for the first step, and at most one for all the others.
    assert len(log.models) <= 3
    assert log.warnings == []


@pytest.mark.parametrize("name", ["mobilenet_v3_large", "swin_t", "vit_b_32", "minilm", "qwen3", "wav2vec2"])
def test_a_saved_program_needs_no_decomposing(name, tmp_path):
    network, inputs = NETWORKS[name]()
    if name == "qwen3":
        network.config.use_cache = False
    torch.export.save(torch.export.export(network, (), inputs), tmp_path / "model.pt2")
    outputs = ferrule.load(tmp_path / "model.pt2", cache=False).run(
        {key: tensor.numpy() for key, tensor in inputs.items()}
    )
    check_agreement(list(outputs.values()), arrays_in(network(**inputs)))
