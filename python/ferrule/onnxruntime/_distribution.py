from importlib import metadata
from os import PathLike
from pathlib import Path

from ferrule import _core


class StandIn(metadata.Distribution):
    """What `importlib.metadata` says of onnxruntime where only Ferrule's is there."""

    def read_text(self, filename: str) -> str | None:
        return {
            "METADATA": f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {_core.SERVED_RELEASE}\n",
            "top_level.txt": "onnxruntime\n",
        }.get(filename)

    def locate_file(self, path: str | PathLike[str]) -> Path:
        return Path(__file__).parents[1] / path
