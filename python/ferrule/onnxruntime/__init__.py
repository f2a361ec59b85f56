"""ONNX Runtime's Python interface, served by Ferrule.

Run a program with `ferrule exec`, or call `install()` before importing packages that use ONNX Runtime, or write
`import ferrule.onnxruntime as onnxruntime`.
"""

import os as _os

from ferrule._startup import ferrule_as_onnxruntime as _hook
from ferrule.onnxruntime import capi as capi
from ferrule.onnxruntime._api import *  # noqa: F403
from ferrule.onnxruntime._api import get_version_string

# Packages compare this with the releases of ONNX Runtime that they need.
__version__ = get_version_string()


def install() -> None:
    """From now on `import onnxruntime` gives this package, here and in every Python that this process starts."""
    _hook.install()
    places = [place for place in _os.environ.get("PYTHONPATH", "").split(_os.pathsep) if place != _hook.FOLDER]
    _os.environ["PYTHONPATH"] = _os.pathsep.join([_hook.FOLDER, *places] if any(places) else [_hook.FOLDER])
