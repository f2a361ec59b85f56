"""Python imports this as it starts, since `ferrule exec` has put this folder on PYTHONPATH."""

import os
import sys
from importlib.machinery import PathFinder

import ferrule_as_onnxruntime  # type: ignore[import-not-found]


def _run_hidden_module() -> None:
    """Runs the `sitecustomize` that Python would have found without this one."""
    places = [place for place in sys.path if not os.path.exists(f"{place}/ferrule_as_onnxruntime.py")]
    spec = PathFinder.find_spec(__name__, places)
    if spec is not None and spec.loader is not None:
        from importlib.util import module_from_spec

        sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


ferrule_as_onnxruntime.install()
_run_hidden_module()
