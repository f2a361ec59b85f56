"""rembg removes the background of a photograph."""

import os
from pathlib import Path

import numpy as np
from PIL import Image
from rembg import new_session, remove  # type: ignore[import-not-found]

from bench.clients import Call, main


def load(model: str, photograph: str) -> Call:
    os.environ["U2NET_HOME"] = str(Path(model).parent)  # rembg refuses a model from any other folder.
    session, image = new_session("u2net_custom", model_path=model), Image.open(photograph)
    return lambda: {"alpha": np.asarray(remove(image, session=session).getchannel("A"))}


if __name__ == "__main__":
    main(load)
