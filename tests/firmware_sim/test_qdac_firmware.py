"""The QDAC-II's levels, lists and triggers."""

import numpy as np
import pytest

LIST = "sour2:volt:mode list", "sour2:list:volt 1,2,3", "sour2:list:dwel 0.01"


def played(lab):
    return [round(volts, 3) for _, _, channel, volts in lab.history if channel == 2]


def test_identity_and_error_texts(alone):
    _, it = alone("QDAC-II")
    assert it.ask("*IDN?") == "QDevil, QDAC-II, 3, 13-1.57"
    it.write("*opc?", "sour1:volt 11")
    assert it.ask("syst:err:all?") == '-113, "Undefined header",-222, "Data out of range"'
    assert it.ask("syst:err:all?") == '0, "No error"'


def test_levels_are_quantised_and_ranges_differ_by_channel(alone):
    _, it = alone("QDAC-II")
    it.write("sour:volt 1.2345679,(@1:24)")
    assert it.numbers("sour:volt:last? (@1:24)") == [1.2345679] * 24
    errors = np.array(it.numbers("sour:volt? (@1:24)")) - 1.2345679
    assert 1e-6 < abs(errors).max() < 1e-5
    assert len(set(it.numbers("sour:rang:high:max? (@1:24)"))) == 24


def test_changing_the_range_of_a_live_output_makes_it_jump(alone):
    lab, it = alone("QDAC-II")
    assert it.error("sour2:rang low", "sour2:volt 2.5") == -222
    it.write("sour2:volt 1", "sour2:rang high")
    assert played(lab) == [1, 5]


def test_the_series_resistor_and_the_current_limit(alone):
    lab, it = alone("QDAC-II", load_ohm=500)
    it.write("sour1:volt 3.3", "sour2:volt 9")
    assert it.numbers("read? (@1,2)") == pytest.approx([0.006, 0.01], abs=1e-6)
    assert lab.outputs("it")[1].volts == pytest.approx(3, abs=1e-4)


def test_the_level_lags_during_a_slew(alone):
    lab, it = alone("QDAC-II", start_v={2: 1.0})
    it.write("sour2:volt:slew 10", "sour2:volt 3")
    lab.wait(0.0995)
    assert it.ask("sour2:volt:last?;:sour2:volt?") == "3;2"
    lab.wait(1)
    output = lab.outputs("it")[2]
    assert (output.volts, output.fastest_v_per_s) == pytest.approx((3, 10), abs=1e-4)


def test_a_slew_goes_on_under_a_list_that_is_faster_than_it(alone):
    lab, it = alone("QDAC-II")
    it.write("sour2:volt:slew 10", *LIST, "sour2:list:dwel 1e-4;coun -1", "sour2:dc:init")
    lab.wait(0.05)
    assert lab.outputs("it")[2].volts == pytest.approx(0.5, abs=0.002)


def test_the_dc_filter_has_a_corner_at_10_hz(alone):
    lab, it = alone("QDAC-II")
    it.write("sour2:filt dc", "sour2:volt 1")
    lab.wait(0.0165)
    assert lab.outputs("it")[2].volts == pytest.approx(1 - np.exp(-2 * np.pi * 0.16), abs=1e-3)


def test_a_list_waits_for_its_trigger_and_keeps_time(alone):
    lab, it = alone("QDAC-II")
    settings = "sour2:list:coun 2", "sour2:list:dir down", "sour2:dc:trig:sour bus", "sour2:dc:init"
    assert it.error(*LIST, *settings) == 0
    lab.wait(1)
    assert played(lab) == []
    assert it.ask("*trg;:sour2:list:poin?") == "3"
    assert it.ask("sour2:list:ncl?") == "2"
    lab.wait(1)
    it.write("*trg")
    lab.wait(1)
    assert played(lab) == [3, 2, 1, 3, 2, 1]
    assert np.diff([entry[0] for entry in lab.history]) == pytest.approx([0.01] * 5)


def test_stepped_lists_and_markers(alone):
    lab, it = alone("QDAC-II")
    stepped = "sour2:list:tmod step", "sour2:dc:trig:sour int3", "sour2:dc:mark:end 4"
    follower = "sour5:volt:trig 0.5", "sour5:dc:trig:sour int4", "sour:dc:init:cont on,(@2,5)"
    assert it.error(*LIST, *stepped, *follower) == 0
    for levels, followed in ([1], 0), ([1, 2], 0), ([1, 2, 3], 0.5), ([1, 2, 3, 1], 0.5):
        it.write("tint 3")
        lab.wait(0.1)
        assert (played(lab), round(lab.outputs("it")[5].volts, 3)) == (levels, followed)


def test_an_endless_list_runs_until_aborted(alone):
    lab, it = alone("QDAC-II")
    it.write(*LIST, "sour2:list:coun -1", "sour2:dc:init")
    lab.wait(0.995)
    it.write("abor")
    lab.wait(1)
    assert len(played(lab)) == 100


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("sour2:list:dwel 1e-6", -222),
        ("sour2:list:volt 1,11", -222),
        ("sour2:list:volt #14\0\0\xc0\x7f", -222),
        ("sour2:list:volt #13abc", -161),
        ("sour2:list:volt:app #6262144" + "\0" * 262144, -223),
    ],
    ids=["dwell", "level", "nan", "block", "length"],
)
def test_a_bad_list_leaves_the_old_one(alone, command, code):
    _, it = alone("QDAC-II")
    assert it.error(*LIST, command) == code
    assert it.ask("sour2:list:volt?") == "1,2,3"
