"""Python imports this as it starts, since `ferrule exec` has put this folder on PYTHONPATH."""

import sys
from importlib.machinery import PathFinder

import ferrule_as_onnxruntime  # type: ignore[import-not-found]


def _run_hidden_module() -> None:
    """Runs the next `sitecustomize` on the path. That may run this one in turn, as the one that it hides."""
    for place in ferrule_as_onnxruntime.later_places:
        spec = PathFinder.find_spec(__name__, [place])
        if spec is not None and spec.loader is not None:
            from importlib.util import module_from_spec

            sys.modules[__name__] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules[__name__])
            return


ferrule_as_onnxruntime.install()
_run_hidden_module()
