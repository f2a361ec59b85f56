"""Takes .frl files apart and puts them together, by docs/format.md alone."""

import ctypes
import struct

HEADER = struct.Struct("<8s7Q")
XXH3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
XXH3.argtypes, XXH3.restype = [ctypes.c_char_p, ctypes.c_size_t], ctypes.c_uint64
VARIANTS, BUILDS = 4, 1


def checksum(data):
    return XXH3(data, len(data))


def take_apart(file):
    """The description and the weights."""
    _, _, _, size, weights_offset, *_ = HEADER.unpack_from(file)
    return file[HEADER.size : HEADER.size + size], file[weights_offset:]


def put_together(description, weights):
    padded = description + bytes(-(HEADER.size + len(description)) % 4096)
    offset = HEADER.size + len(padded)
    fields = offset + len(weights), len(description), offset, checksum(padded), checksum(weights)
    start = HEADER.pack(b"\x89FRL\r\n\x1a\n", 1, *fields, 0)[:-8]
    return start + struct.pack("<Q", checksum(start)) + padded + weights


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def encode(*fields):
    """Each is a number, and an int or bytes."""
    return b"".join(
        varint(number << 3) + varint(x) if isinstance(x, int) else varint(number << 3 | 2) + varint(len(x)) + x
        for number, x in fields
    )


def decode(record):
    stream = iter(record)

    def read_varint(first):
        return first if first < 128 else first & 127 | read_varint(next(stream)) << 7

    for first in stream:
        key, value = read_varint(first), read_varint(next(stream))
        yield key >> 3, bytes(next(stream) for _ in range(value)) if key & 7 == 2 else value


def with_builds(file, edit):
    """The file with `edit(builds)` in place of the encoded builds of each variant."""

    def edited(variant):
        return encode(*((BUILDS, build) for build in edit([build for _, build in decode(variant)])))

    description, weights = take_apart(file)
    fields = ((number, edited(x) if number == VARIANTS else x) for number, x in decode(description))
    return put_together(encode(*fields), weights)
