"""An importer in Python, for a perceptron that NumPy saved: numpy.savez("model.npz", w0=..., b0=..., w1=..., b1=...).

python -m ferrule run model.npz --plugins npz_importer.py
"""

import io

import numpy as np

import ferrule
from ferrule.graph import ModelBuilder, Value


def probe(file_name: str, first_bytes: bytes) -> bool:
    return file_name.endswith(".npz") and first_bytes.startswith(b"PK")


def read(builder: ModelBuilder) -> dict[str, Value]:
    arrays = np.load(io.BytesIO(builder.read_file()))
    x = builder.add_input("x", "float32", ["batch", len(arrays["w0"])])
    for layer in range(len(arrays) // 2):
        builder.start_node(f"layer {layer}", "Dense")
        if layer > 0:
            x = builder.add("max", x, 0)
        x = builder.add("matmul", x, arrays[f"w{layer}"].astype(np.float32), arrays[f"b{layer}"].astype(np.float32))
    return {"y": x}


ferrule.register_importer("npz", probe, read, version=1)
