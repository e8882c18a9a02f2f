"""The QDAC-II driver against QDevil's own pyvisa-sim description, and against our simulator."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest

import drivers


@pytest.fixture
def vendors():
    package = importlib.util.find_spec("qcodes_contrib_drivers")
    if package is None:
        pytest.skip("qcodes-contrib-drivers is not installed")
    return {"visa_library": f"{Path(package.origin).parent / 'sims' / 'QDAC2.yaml'}@sim"}


def test_against_the_vendors_simulator(vendors):
    options = {**vendors, "range": "high", "filter": "med", "trigger_output": 2, "attempts": 1}
    with drivers.connect("qdac2", "GPIB::1::INSTR", options=options) as qdac:
        assert qdac.identity == drivers.Identity("QDevil", "QDAC-II", "A001234", "11-1.14")
        qdac.write({2: 7.5, 24: -1.25})
        assert qdac.read_voltages([24, 2]).tolist() == [-1.25, 7.5]
        assert (qdac.ask("sour2:rang?"), qdac.ask("sour2:filt?")) == (b"high", b"med")
        assert qdac.read_currents([2]).tolist() == [0.001]
        with pytest.raises(drivers.Overload):  # the file answers 0.1 A, ten times the range
            qdac.read_currents([1, 2, 3])
        qdac.load_list([5, 6], [[0, 1], [1, 0]], dwell_s=1e-3)
        qdac.play()
        assert qdac.ask("sour6:volt:mode?") == b"list"
        qdac.write({5: 0.0})
        assert qdac.ask("sour5:volt:mode?") == b"fix"


def test_the_vendors_other_model_is_refused(vendors):
    with pytest.raises(drivers.WrongInstrument, match="QAJAX"):
        drivers.connect("qdac2", "GPIB::2::INSTR", options=vendors)


def test_the_range_is_changed_only_at_zero(make_rig):
    rig = make_rig("qdac2")
    with rig.connect(range="low") as qdac:
        qdac.write({1: 1.0})
        with pytest.raises(drivers.Refused, match="outside"):
            qdac.write({2: 5.0})
    with rig.connect() as qdac:
        assert qdac.output_span(1).high == pytest.approx(2, rel=0.05)
    with rig.connect(range="high") as qdac:
        with pytest.raises(drivers.Refused, match="only at 0 V"):
            qdac.write({2: 5.0, 1: 5.0})
        assert rig.volts([1, 2]) == pytest.approx({1: 1.0, 2: 0.0}, abs=1e-4)
        for volts in (1.0, 0.5, 0.0, 5.0):
            qdac.write({1: volts})
            assert rig.volts([1])[1] == pytest.approx(volts, abs=1e-4)


def test_a_slew_limit_left_in_the_instrument_is_kept_and_waited_for(make_rig):
    rig = make_rig("qdac2")
    with rig.connect() as qdac:
        qdac.command("sour1:volt:slew 20")
    qdac = rig.connect()
    qdac.write({1: 1.0})
    assert rig.volts([1])[1] == pytest.approx(1.0, abs=1e-3)
    with pytest.raises(drivers.Refused, match="20 V/s"):
        qdac.load_list([1], [[0.0], [1.0]], dwell_s=1e-3)


@pytest.mark.parametrize("steps", [3, 2500], ids=["text", "blocks"])
def test_a_list_arrives_whole(make_rig, steps):
    qdac = make_rig("qdac2").connect()
    volts = np.random.default_rng(0).uniform(-1.9, 1.9, (steps, 1))
    volts[-1] = np.frombuffer(b"\n\r\n?", "<f4")
    qdac.load_list([4], volts, dwell_s=1e-5)
    stored = np.array(qdac.ask("sour4:list:volt?").split(b","), float)
    assert stored == pytest.approx(volts[:, 0], abs=1e-5)


@pytest.mark.parametrize(
    ("channels", "volts", "dwell_s"),
    [
        ([1], [[0.0], [11.0]], 1e-3),
        ([1], [[0.0], [np.nan]], 1e-3),
        ([1], [[0.0]], 1e-6),
        ([1], np.zeros((65537, 1)), 1e-3),
        ([1], np.zeros((0, 1)), 1e-3),
        ([1, 2], [[0.0]], 1e-3),
        ([1, 1], [[0.0, 1.0]], 1e-3),
    ],
)
def test_a_list_that_cannot_be_played_is_refused(make_rig, channels, volts, dwell_s):
    rig = make_rig("qdac2")
    with pytest.raises(drivers.Refused):
        rig.connect().load_list(channels, volts, dwell_s)
    assert not any(b"list" in command for command in rig.lab.log("unit"))


def test_a_list_plays_once_for_each_call_and_only_on_its_own_channels(make_rig):
    rig = make_rig("qdac2")
    qdac = rig.connect(attempts=50)
    qdac.load_list([1], [[0.5], [1.0]], dwell_s=1e-4)
    qdac.load_list([2], [[0.25], [0.75]], dwell_s=1e-4)
    qdac.link.timeout_s = 0.1
    rig.inject("missing")
    qdac.play()
    rig.lab.wait(0.01)
    assert rig.volts([1, 2]) == pytest.approx({1: 0.0, 2: 0.75}, abs=1e-4)
    assert sum(b"tint" in command for command in rig.lab.log("unit")) == 1
    qdac.write({2: 0.1})
    with pytest.raises(drivers.Refused, match="no list"):
        qdac.play()
    assert rig.volts([2])[2] == pytest.approx(0.1, abs=1e-4)
