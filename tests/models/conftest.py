"""Tests of real models on real input. The first run downloads and exports them; see bench/sources.py."""

import pytest

from bench.sources import EXPORTERS

pytest.register_assert_rewrite("checked_model", "spectra")
collect_ignore = ["pytorch"]  # test_pytorch.py runs these in PyTorch's environment.


@pytest.fixture(params=EXPORTERS)
def exporter(request):
    """PyTorch's two exporters spell the same network differently."""
    return request.param
