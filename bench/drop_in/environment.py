"""The environment that holds the packages, with the real ONNX Runtime."""

import os
from pathlib import Path

from bench.catalog import MAGIKA, SILERO_VAD
from bench.sources import CACHE, environment_over_pytorch

ONNXRUNTIME = "onnxruntime==1.32.0"
GENAI = "onnxruntime-genai==0.18.0"
REQUIREMENTS = (
    ONNXRUNTIME,
    "optimum-onnx==0.1.0",
    "transformers==4.57.6",  # optimum-onnx accepts nothing newer, which also holds back sentence-transformers.
    "sentence-transformers==5.7.0",
    "fastembed==0.10.1",
    "onnx-asr==0.12.0",
    "kokoro-onnx==0.6.1",
    "piper-tts==1.8.0",
    "faster-whisper==1.2.1",
    "rapidocr==3.10.0",
    "rembg==2.0.86",
    "insightface==2.1",
    "nudenet==3.4.2",
    "ultralytics==8.4.190",
    SILERO_VAD,
    MAGIKA,
    "sherpa-onnx==2.0.4",
    GENAI,
)


def client_python() -> Path:
    return environment_over_pytorch("clients", *REQUIREMENTS)


def genai_builder_python() -> Path:
    """onnxruntime-genai's model builder needs the newer transformers that is beside PyTorch."""
    return environment_over_pytorch("genai-builder", ONNXRUNTIME, GENAI)


def client_variables() -> dict[str, str]:
    """Variables under which no package reports its use, looks for updates or installs anything, or can find Ferrule."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
        "PYTHONNOUSERSITE": "1",
        "ORT_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "YOLO_OFFLINE": "1",
        "YOLO_AUTOINSTALL": "0",
        "YOLO_CONFIG_DIR": str(CACHE.absolute()),
    }
