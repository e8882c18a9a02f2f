"""Properties of the frames."""

import contextlib

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from hil import InputError
from hil.link import wire

ARRAYS = arrays.arrays(
    st.sampled_from(["<f4", "<f8", "<i8", "|b1", "|u1"]),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=4),
)
PLAIN = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text()


def nested(leaves):
    return st.recursive(
        leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
    )


@given(st.dictionaries(st.text(max_size=4), nested(PLAIN | ARRAYS), max_size=3))
def test_a_message_arrives_as_it_was_sent(message):
    np.testing.assert_equal(wire.decode(wire.encode(message)), message)


@given(ARRAYS)
def test_an_array_arrives_aligned_and_writable_wherever_its_frame_lies(array):
    header, frame = wire.encode({"a": array.T})
    found = wire.decode([header, memoryview(b"." + frame)[1:]])["a"]
    assert found.flags.aligned and found.flags.writeable
    assert (found.dtype, found.shape) == (array.dtype, array.T.shape)
    assert found.tobytes() == array.T.tobytes()


@given(st.lists(st.binary(max_size=40), min_size=1, max_size=3))
def test_any_bytes_give_a_message_or_a_refusal(frames):
    with contextlib.suppress(InputError):
        assert isinstance(wire.decode(frames), dict)


@given(nested(PLAIN), nested(PLAIN), st.binary(max_size=16))
def test_any_account_of_an_array_gives_one_of_the_frames_size_or_a_refusal(dtype, shape, frame):
    for account in ([dtype, shape], ["<f4", shape], [dtype, [len(frame)]]):
        header = msgpack.packb({"a": msgpack.ExtType(1, msgpack.packb(account))})
        with contextlib.suppress(InputError):
            assert wire.decode([header, frame])["a"].nbytes == len(frame)


@pytest.mark.parametrize("account", [["|O", [1]], ["<f8", [-1]], ["<f8", [2**40, 2**40]]])
def test_objects_and_impossible_shapes_are_refused(account):
    header = msgpack.packb({"a": msgpack.ExtType(1, msgpack.packb(account))})
    with pytest.raises(InputError, match="malformed"):
        wire.decode([header, bytes(8)])


def test_frames_and_arrays_must_pair_off():
    frames = wire.encode({"a": np.zeros(0)})
    with pytest.raises(InputError, match="more arrays than frames"):
        wire.decode(frames[:1])
    with pytest.raises(InputError, match="more frames than arrays"):
        wire.decode([*frames, b""])
