"""What runner.cpp reads and writes. An integer has 8 bytes, and bytes follow their count.

A request is a .frl file, a number of threads, and the runs, each with its inputs by name. A reply is the status of
loading, the names of the outputs, and for each run a status and the outputs. A message follows a status of failure.
"""

import io
import struct

import ml_dtypes  # noqa: F401  It teaches NumPy the names of the narrow types.
import numpy as np

import ferrule

NONE, STRING, TENSOR, LIST = 0, 16, 17, 18
ERRORS = {
    1: ferrule.InputError,
    2: ferrule.ModelError,
    3: ferrule.UnsupportedError,
    4: ferrule.ResourceError,
    5: ferrule.Cancelled,
    6: ferrule.InternalError,
}


def integers(*numbers):
    return struct.pack(f"<{len(numbers)}q", *numbers)


def counted(data):
    return integers(len(data)) + data


def encode(value):
    if value is None:
        return integers(NONE)
    if isinstance(value, str):
        return integers(STRING) + counted(value.encode())
    if isinstance(value, list):
        return integers(LIST, len(value)) + b"".join(map(encode, value))
    array = np.asarray(value)
    is_text = array.dtype.kind in "OUT"
    header = integers(TENSOR) + counted(b"string" if is_text else array.dtype.name.encode())
    elements = encode(array.ravel().tolist()) if is_text else counted(array.tobytes())
    return header + integers(array.ndim, *array.shape) + elements


def request(frl, feeds, threads):
    parts = [counted(frl), integers(threads, len(feeds))]
    for feed in feeds:
        parts += [integers(len(feed)), *(counted(name.encode()) + encode(value) for name, value in feed.items())]
    return b"".join(parts)


class Reply(io.BytesIO):
    def integer(self):
        return struct.unpack("<q", self.read(8))[0]

    def counted(self):
        return self.read(self.integer())

    def value(self):
        tag = self.integer()
        if tag == NONE:
            return None
        if tag == STRING:
            return self.counted().decode()
        if tag == LIST:
            return [self.value() for _ in range(self.integer())]
        dtype = self.counted().decode()
        shape = [self.integer() for _ in range(self.integer())]
        elements = np.array(self.value(), object) if dtype == "string" else np.frombuffer(self.counted(), dtype)
        return elements.reshape(shape)

    def results(self, count):
        """For each run, its outputs by name or its error. If loading failed, every run has that error."""
        if status := self.integer():
            return [ERRORS[status](self.value())] * count
        names = [self.counted().decode() for _ in range(self.integer())]
        runs = [(self.integer(), self.value()) for _ in range(count)]
        return [ERRORS[status](value) if status else dict(zip(names, value, strict=True)) for status, value in runs]
