"""The Qontrol chain, against exchanges that its vendor recorded from real modules."""

import re

import pytest

VOLTS, MILLIAMPS = r"[+-]\d+\.\d{4} V", r"[+-]\d+\.\d{4} mA"
VECTOR = "820000000000108a3ddd03251ea11177aef17e9a3d19992f92cae1ec968147cda70962cbf2ec96"
TOO_LONG = "V0=6.48,10.36,1.74,7.55,5.61,11.32,7.23,1.2,2.23,9.51,11.09,6.06,9.64,0.44,9.56,11.09"

RECORDED = [
    ("id?", ["Q8iv-0001"]),
    ("ID8?", ["Q8iv-****"]),
    ("firmware?", ["v2.4.1"]),
    ("nup=0", ["\x06OK", "\x06OK"]),
    ("nupall?", ["\0Q8iv-0001: 0", "Q8iv-****: 1"]),
    ("nchan?", ["8"]),
    ("nchanall?", ["8", "8"]),
    ("vfull?", ["+12.0000 V"]),
    ("ifullall?", ["+24.0000 mA"] * 2),
    ("v3=4.5000000000000001", ["OK"]),
    ("vmax3?", ["+12.0000 V"]),
    ("imaxall?", ["+24.0000 mA"] * 16),
    ("adct?", ["5"]),
    ("val?", ["E10:02"]),
    ("?", ["E10:01"]),
    ("vall=hello", ["E11:03"]),
    ("vall=", ["E11:03"]),
    ("v=0.1", ["E12:00"]),
    *[(TOO_LONG, ["E14:00", "E15:00"])] * 4,
    (TOO_LONG, ["E14:00", "E30:00"]),
]


def test_recorded_exchanges(alone):
    _, it = alone("Q8iv", modules=2)
    for command, replies in RECORDED:
        assert it.lines(command, len(replies)) == replies, command
    assert it.waiting() == b""


def test_readings_are_measured_and_signed(alone):
    _, it = alone("Q8iv", modules=2, load_ohm=500)
    assert it.ask("i13=10") == "OK"
    assert all(re.fullmatch(VOLTS, line) for line in it.lines("vall?", 16))
    lines = it.lines("vipall?", 16)
    assert re.fullmatch(f"0,3: {VOLTS}, {MILLIAMPS}", lines[3])
    assert re.fullmatch(rf"1,5: {VOLTS}, {MILLIAMPS}, +\d+\.\d{{4}} mW, +500 Ohm", lines[13])
    assert float(it.ask("v13?")[:-2]) == pytest.approx(5, abs=0.002)
    assert any(line.startswith("-") for line in it.lines("iall?", 16))


def test_binary_frames_mix_with_text_and_may_hold_a_newline(alone):
    lab, it = alone("Q8iv", modules=2)
    it.send(bytes.fromhex(VECTOR) + b"nchan?\n" + bytes.fromhex("81 00 00 00 09 0A 0A"))
    assert [it.line() for _ in range(4)] == ["OK", "OK", "8", "OK"]
    outputs = lab.outputs("it")
    assert outputs[0].volts == pytest.approx(12 * 0x8A3D / 65535)
    assert outputs[15].volts == pytest.approx(12 * 0xEC96 / 65535)
    assert outputs[9].volts == pytest.approx(12 * 0x0A0A / 65535)
    it.send(bytes.fromhex("90 00 00 01 02 7F FF") + bytes.fromhex("88 00 00 00 02 00 00"))
    assert (it.line(), float(it.line()[:-2])) == ("OK", pytest.approx(6, abs=0.002))


@pytest.mark.parametrize(
    ("frame", "error"),
    [
        ("80 00 00 00 01 7F FF", "E15:01"),
        ("81 77 00 00 01 7F FF", "E10:02"),
        ("81 00 00 00 08 7F FF", "E12:08"),
        ("82 00 00 00 07 00 02 7F FF 7F FF", "E12:08"),
        ("90 00 00 09 00 7F FF", "E12:64"),
    ],
)
def test_a_bad_frame_moves_nothing(alone, frame, error):
    lab, it = alone("Q8iv")
    it.send(bytes.fromhex(frame))
    assert it.line()[:3] == error[:3]
    assert lab.history == []


@pytest.mark.parametrize(("model", "full_ma"), [("Q8iv", 24), ("Q8b", 83.3333)])
def test_levels_are_truncated_to_16_bits(alone, model, full_ma):
    lab, it = alone(model, load_ohm=100)
    assert it.ask("vvec0=1,0.0001") == it.ask("i2=3") == "OK"
    outputs = lab.outputs("it")
    assert (outputs[0].volts, outputs[1].volts) == (pytest.approx(5461 * 12 / 65535), 0)
    assert outputs[2].milliamps == pytest.approx(int(3 * 65535 / full_ma) * full_ma / 65535)


def test_limits_refuse_or_trip_on_either_side_of_the_ok(alone):
    lab, it = alone("Q8iv", modules=2, load_ohm=500)
    assert it.lines("vmaxall=4", 2) == it.lines("imaxall=6", 2) == ["OK", "OK"]
    assert (it.ask("v9=4.1"), it.ask("i9=6.1")) == ("E01:01", "E02:01")
    assert lab.outputs("it")[9].peak_v == 0
    assert it.lines("v10=3.5", 2) == ["OK", "E02:02"]
    lab.inject("open", "it", 11)
    assert it.lines("i11=1", 2) == ["E01:03", "OK"]
    outputs = lab.outputs("it")
    assert (outputs[10].volts, outputs[10].peak_ma) == (0, pytest.approx(6, abs=1e-3))
    assert (outputs[11].volts, outputs[11].peak_v) == (0, pytest.approx(4, abs=1e-3))


@pytest.mark.parametrize(
    ("command", "lines", "seconds"),
    [("v3=1", 1, 0.011), ("v3?", 1, 0.011), ("vall?", 16, 0.176), ("vipall?", 16, 0.368)],
)
def test_recorded_latencies_are_counted(alone, command, lines, seconds):
    lab, it = alone("Q8iv", modules=2)
    it.lines(command, lines)
    assert lab.time_s == lab.report()["instruments"]["it"]["busy_s"] == pytest.approx(seconds)
