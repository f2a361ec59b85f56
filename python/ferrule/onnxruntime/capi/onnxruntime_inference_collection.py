from ferrule.onnxruntime._api import *  # noqa: F403
from ferrule.onnxruntime._api import InferenceSession

Session = InferenceSession
