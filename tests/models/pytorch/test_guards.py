"""Dynamo compiles again whenever a module has changed, though a snapshot stands in for its guards."""

import sys

import pytest
import torch
from compiling import compiled
from torch import nn
from torch.testing import assert_close

from ferrule._torch import regions, regions_check


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.LeakyReLU(0.5))
        self.shift = nn.Buffer(torch.randn(4))
        self.settings = {"factors": (2, 3)}
        self.steps = [1.0]

    def forward(self, x):
        y = self.layers(x) * self.settings["factors"][1] + self.shift * self.steps[0]
        return y + 1 if self.layers[0].weight.requires_grad else y


class Negated(nn.LeakyReLU):
    def forward(self, x):
        return -x


def first_weight(model):
    return model.layers[0].weight


MODULE_CHANGES = {
    "train": lambda model: model.layers[1].train(),
    "attribute": lambda model: setattr(model.layers[2], "negative_slope", 0.1),
    "submodule": lambda model: model.layers.__setitem__(2, nn.Tanh()),
    "appended": lambda model: model.layers.append(nn.Tanh()),
    "class": lambda model: setattr(model.layers[2], "__class__", Negated),
    "method": lambda model: setattr(model.layers[2], "forward", torch.sin),
    "whole dict": lambda model: setattr(model.layers[2], "__dict__", vars(nn.LeakyReLU(0.1))),
    "dict": lambda model: model.settings.update(factors=(2, 4)),
    "list": lambda model: model.steps.insert(0, 2.0),
    "no bias": lambda model: setattr(model.layers[0], "bias", None),
    "strides": lambda model: first_weight(model).t_(),
    "strides of data": lambda model: setattr(first_weight(model), "data", first_weight(model).data.t()),
    "size": lambda model: model.shift.resize_(1),
    "gradient": lambda model: first_weight(model).requires_grad_(False),
}


@pytest.fixture
def check_anew():
    regions_check.regions_are_known.cache_clear()
    yield
    regions_check.regions_are_known.cache_clear()


@pytest.fixture(params=[True, False], ids=["snapshots", "another release"])
def snapshots(request, monkeypatch, check_anew):
    if not request.param:
        monkeypatch.setattr(regions_check, "_is_known_release", lambda: False)
    assert regions_check.regions_are_known() == request.param


@pytest.mark.parametrize(
    ("pytorch", "python", "are_known"),
    [
        ("2.13.1+cpu", (3, 12, 9), True),
        ("2.13.0", (3, 13, 0), False),
        ("2.14.0.dev20261201+cpu", (3, 11, 0), False),
        ("2.14.0a0+git123", (3, 11, 0), False),
        ("2.10.0", (3, 11, 0), False),
    ],
)
def test_snapshots_are_only_for_known_releases(pytorch, python, are_known, monkeypatch, check_anew):
    with monkeypatch.context() as patch:
        patch.setattr(torch, "__version__", type(torch.__version__)(pytorch))
        patch.setattr(sys, "version_info", python)
        assert regions_check.regions_are_known() == are_known


BLIND_SPOTS = {
    "of_dict": lambda entries: iter([(id(entries) + 16, 8)]),  # Its length, and no version.
    "of_variable": regions.of_tensor,
    "_TENSOR_IMPL_SIZE": 64,
    "_STORAGE_IMPL_SIZE": 16,
}


@pytest.mark.parametrize("name", BLIND_SPOTS)
def test_snapshots_that_miss_a_change_are_not_used(name, monkeypatch, check_anew):
    monkeypatch.setattr(regions, name, BLIND_SPOTS[name])
    model, x = Scaled().eval(), torch.randn(5, 4)
    fast = compiled(model)
    fast(x), fast(x)
    MODULE_CHANGES["attribute"](model)
    assert_close(fast(x), model(x))
    assert not regions_check.regions_are_known()


def test_the_check_of_snapshots_is_apart_from_the_state_of_its_caller(check_anew):
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.device("meta"), torch._subclasses.FakeTensorMode():
        assert regions_check.regions_are_known()
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("change", ["attribute", "submodule", "no bias"])
@pytest.mark.parametrize(("at_compile", "later"), [(True, True), (True, False), (False, True)])
def test_a_changed_module_is_seen_with_recursive_dict_tags(change, at_compile, later):
    layers = nn.Sequential(nn.Linear(4, 4), nn.Identity(), nn.LeakyReLU(0.5))
    model, x = nn.ModuleDict({"layers": layers}), torch.randn(5, 4)
    fast = compiled(lambda model, x: model.layers(x))
    with torch._dynamo.config.patch(use_recursive_dict_tags_for_guards=at_compile):
        fast(model, x)
    with torch._dynamo.config.patch(use_recursive_dict_tags_for_guards=later):
        fast(model, x), fast(model, x)
        MODULE_CHANGES[change](model)
        assert_close(fast(model, x), layers(x))


def test_graphs_are_told_apart_when_dynamo_runs_only_the_guards_that_differ():
    model, x = Scaled().eval(), torch.randn(5, 4)
    fast = compiled(model)
    for skips in False, True:
        with torch.compiler.set_stance(skip_guard_eval_unsafe=skips):
            for factor in 3, 4, 3:
                model.settings["factors"] = 2, factor
                assert_close(fast(x), model(x))


@pytest.mark.parametrize("change", MODULE_CHANGES)
def test_a_changed_module_is_never_stale(change, freezing):
    model, x = Scaled().eval(), torch.randn(5, 4)
    fast = compiled(model)
    before, _ = fast(x), fast(x)
    MODULE_CHANGES[change](model)
    actual = fast(x)
    assert not torch.equal(model(x), before)
    assert_close(actual, model(x))


def test_a_module_that_is_changed_and_restored_keeps_its_graph(snapshots, log):
    model, x = Scaled().eval(), torch.randn(5, 4)
    fast = compiled(model)
    for _ in range(20):
        model.train().eval()
        assert_close(fast(x), model(x))
    first_weight(model).data.add_(1)
    assert_close(fast(x), model(x))
    assert len(log.models) == 2


def test_dynamo_keeps_no_guards_of_its_own_on_the_layers(freezing):
    model = Scaled().eval()
    compiled(model)(torch.randn(5, 4))
    (entry,) = torch._dynamo.eval_frame._debug_get_cache_entry_list(Scaled.forward.__code__)
    assert [word for word in ("].negative_slope", "running_mean", "'bias'") if word in str(entry.guard_manager)] == []
