import numpy as np
import pytest

import ferrule
from ferrule._text.sampling import Sampler

DRAWS = 3000


def probabilities_by_sorting(logits, temperature, top_k, top_p):
    order = np.argsort(-logits)[:top_k]
    shares = np.exp((logits[order] - logits.max()).astype(np.float64) / temperature)
    shares /= shares.sum()
    shares[shares.cumsum() - shares >= (top_p or 2)] = 0
    probabilities = np.zeros(len(logits))
    probabilities[order] = shares / shares.sum()
    return probabilities


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"),
    [(1, None, None), (0.5, None, None), (2, 5, None), (1, None, 0.7), (3, None, 0.05), (2, 20, 0.5), (1, 9999, 1)],
)
def test_draws_follow_the_distribution_that_a_sort_gives(temperature, top_k, top_p):
    logits = np.random.default_rng(1).normal(0, 3, 700).astype(np.float32)
    logits[::3] = -np.inf
    sampler = Sampler(temperature, top_k, top_p, seed=0)
    counts = np.bincount([sampler.choose(logits) for _ in range(DRAWS)], minlength=len(logits))
    expected = DRAWS * probabilities_by_sorting(logits, temperature, top_k, top_p)
    assert not counts[expected == 0].any()
    assert (abs(counts - expected) <= 4 * np.sqrt(expected) + 2).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "settings", [(0, None, None), (1e-300, None, None), (1e-5, 0, None), (9, 1, 1), (9, 3, 1e-300)]
)
def test_extreme_settings_take_the_likeliest_token(settings):
    logits = np.float32([1, np.finfo(np.float32).min, 3, 2])
    assert {Sampler(*settings, seed=seed).choose(logits) for seed in range(20)} == {2}


def test_a_logit_that_is_not_a_number_is_an_error():
    with pytest.raises(ferrule.ModelError, match="the model gave the logit nan"):
        Sampler(0, None, None, None).choose(np.float32([1, np.nan, 3]))
