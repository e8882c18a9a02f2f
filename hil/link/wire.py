"""Messages as frames: a msgpack header, then the raw bytes of each array that it mentions."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgpack
import numpy as np

from hil.chip import MAX_VALUES
from hil.errors import InputError

VERSION = 1
MAX_FRAME_BYTES = 8 * MAX_VALUES + 1024
MAX_HEADER_BYTES = 1 << 20
MAX_FRAMES = 64

_ARRAY = 1
_DTYPES = ("<f4", "<f8", "<i8", "|b1", "|u1")

Frame = bytes | memoryview


def encode(message: Mapping[str, Any]) -> list[Frame]:
    """The frames of `message`, which holds plain data and numpy arrays."""
    frames: list[Frame] = []

    def extend(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.str not in _DTYPES:
            raise TypeError(f"the link cannot carry {value!r:.60}")
        frames.append(np.ravel(value).view(np.uint8).data)
        return msgpack.ExtType(_ARRAY, msgpack.packb([value.dtype.str, value.shape]))

    header = msgpack.packb(message, default=extend)
    return [header, *frames]


def decode(frames: Sequence[Frame]) -> dict[str, Any]:
    """The message in `frames`. Its arrays are views of them."""
    arrays = iter(frames[1:])

    def array(code: int, data: bytes) -> object:
        dtype, shape = msgpack.unpackb(data)
        if code != _ARRAY or dtype not in _DTYPES or min(shape, default=0) < 0:
            raise ValueError("an unknown kind of array")
        return np.frombuffer(next(arrays, b""), dtype).reshape(shape)

    try:
        if not 0 < len(frames) <= MAX_FRAMES or len(frames[0]) > MAX_HEADER_BYTES:
            raise ValueError(
                f"the limits are {MAX_FRAMES} frames and a header of {MAX_HEADER_BYTES:,} bytes"
            )
        message = msgpack.unpackb(frames[0], ext_hook=array)
        if not isinstance(message, dict):
            raise ValueError("the header is not a map")
        if next(arrays, None) is not None:
            raise ValueError("more frames than arrays")
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        raise InputError(f"malformed message: {error or type(error).__name__}") from None
    return message
