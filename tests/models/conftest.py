"""Tests of real models on real input. The first run downloads and exports them; see bench/sources.py."""

import pytest

from bench.sources import EXPORTERS

pytest.register_assert_rewrite("checked_model", "spectra")


@pytest.fixture(params=EXPORTERS)
def exporter(request):
    """PyTorch's two exporters spell the same network differently."""
    return request.param
