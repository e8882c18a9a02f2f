"""The rules that all SCPI instruments share, and the generic instruments."""

import random
import struct

import pytest


@pytest.mark.parametrize(
    "command",
    [
        "SOUR2:VOLT 1.5",
        ":source2:voltage:level 15e-1",
        "sour:volt 1500 mV,(@2)",
        "SOUR2:CURR 0;VOLT +1.5\r",
        "OUTP2 ON;*CLS;:SOUR2:VOLT 1.5",
    ],
)
def test_spellings(alone, command):
    lab, it = alone("scpi-source")
    assert it.error(command) == 0
    assert [output.volts for output in lab.outputs("it").values()] == [0, 1.5, 0, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("SOURC2:VOLT 1", -113),
        ("MEAS2:NOTHING?", -113),
        ("SOUR2:VOLT 0;SOUR2:VOLT 1", -113),
        ("SOUR2:VOLT", -109),
        ("SOUR2:VOLT nan", -104),
        ("SOUR2:VOLT 1 A", -131),
        ("SOUR2:VOLT 21", -222),
        ("SOUR9:VOLT 1", -114),
        ("SOUR:VOLT 1,(@2,9)", -222),
        ("SOUR:VOLT 1,(@2:)", -102),
    ],
)
def test_a_bad_command_only_queues_an_error(alone, command, code):
    lab, it = alone("scpi-source")
    assert (it.error(command), it.error()) == (code, 0)
    assert lab.history == []


def test_the_error_queue_overflows_in_its_last_place(alone):
    _, it = alone("N7744")
    it.write(*["WHAT"] * 40)
    assert [it.error() for _ in range(31)] == [-113] * 29 + [-350, 0]
    assert it.error("WHAT", "*CLS") == 0


def test_a_block_is_taken_by_its_length_however_the_packets_fall(alone):
    lab, it = alone("QDAC-II")
    data = b"\n#1?;,\n\x3f\r\n\n\n"
    for byte in b"sour2:list:volt #212" + data + b";poin?\n":
        it.send(bytes([byte]))
        lab.report()
    assert it.line() == "3"
    assert it.numbers("sour2:list:volt?") == pytest.approx(struct.unpack("<3f", data))


def test_generic_headers_can_be_renamed(alone):
    headers = {"voltage": "CHANnel#:VSET", "measured_current": "IOUT#?"}
    lab, it = alone("scpi-source", headers=headers, load_ohm=100)
    assert (it.error("CHAN3:VSET 2"), it.error("SOUR3:VOLT 2")) == (0, -113)
    assert it.numbers("IOUT3?") == [0.02]
    assert it.error("OUTP3 OFF") == 0
    assert (lab.outputs("it")[3].volts, it.numbers("CHAN3:VSET?")) == (0, [2])


WORDS = "0 1 -1 3 1e9 1e999 nan MIN ON (@101) (@201:204) (@1:3) (@) #14abcd LOGG STAR BUS , ;"


@pytest.mark.parametrize("model", ["QDAC-II", "DAQ970A", "N7745", "PM100D", "scpi-source"])
def test_no_arguments_bring_an_instrument_down(alone, connect, model):
    lab, it = alone(model)
    rng = random.Random(0)
    words = WORDS.split()
    headers = list(lab._rack.stations["it"].instrument.vocabulary)
    for _ in range(1500):
        header = rng.choice(headers).replace("[", "").replace("]", "").replace("#", "2")
        it.write(f"{header} {','.join(rng.choices(words, k=rng.randrange(4)))}")
    it.waiting()
    it.close()
    assert connect(lab, "it").error("*RST;*CLS") == 0
