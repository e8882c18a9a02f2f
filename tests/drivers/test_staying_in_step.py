"""Under any run of faults, a reading is the answer to the query that was sent for it."""

import random
import struct

import pytest

import drivers


class Unreliable:
    """A port to an instrument that numbers its readings, with faults drawn at random.

    It keeps no clock: a late reply is one that sits out a number of time-outs.
    """

    def __init__(self, answer, seed):
        self.answer, self.random = answer, random.Random(seed)
        self.queue, self.readings, self.fault_rate = [], 0, 0.0

    def send(self, data):
        reply = self.answer(self, data)
        if not reply:
            return
        stalls, place = 0, self.random.randrange(len(reply))
        junk = bytes([self.random.randrange(0x80, 0x100)])
        fault = self.random.random() < self.fault_rate and self.random.choice("llllmdigt")
        if fault == "l":
            stalls = self.random.randint(1, 4)
        elif fault == "m":
            return
        elif fault == "d":
            reply = reply[:place] + reply[place + 1 :]
        elif fault == "i":
            reply = reply[:place] + junk + reply[place:]
        elif fault == "t":
            reply = reply[:place]
        elif fault == "g":
            reply = reply[:place] + junk + reply[place + 1 :]
        self.queue.append([stalls, reply])

    def receive(self, wanted, timeout_s):
        if self.random.random() < self.fault_rate / 20:
            raise KeyboardInterrupt
        if not self.queue:
            return b""
        if self.queue[0][0]:
            self.queue[0][0] -= timeout_s > 1
            return b""
        return self.queue.pop(0)[1]

    def next_reading(self):
        self.readings += 1
        return self.readings

    def clear(self):
        pass

    def close(self):
        pass


def scpi(port, data):
    data = data.split(b";:")[-1]
    if data == b"READ?\n":
        return b"%+.8E\n" % (port.next_reading() / 1000)
    if data.endswith(b":POW:ALL?\n"):
        count = port.next_reading() if data.startswith(b"READ") else port.readings
        return b"#216" + struct.pack("<4f", *[count / 2**20] * 4) + b"\n"
    return {
        b"*IDN?\n": b"Keysight Technologies,%s,1,1\n" % port.model,
        b"SYST:ERR?\n": b'+0,"No error"\n',
        b"READ:POW:ALL:CONF?\n": b"#14\x01\x00\x01\x00\n",
    }.get(data) or (data.startswith(b"SYST:CTYP?") and b"Keysight,DAQM900A,1,1\n")


def qontrol(port, data):
    if data == b"i3?\n":
        return b"%+.4f mA\n" % (port.next_reading() / 1000)
    return {
        b"id?\n": b"Q8iv-0001\n",
        b"firmware?\n": b"v2.4.1\n",
        b"nupall?\n": b"Q8iv-0001: 0\n",
        b"vfullall?\n": b"+12.0000 V\n",
        b"ifullall?\n": b"+24.0000 mA\n",
        b"vmaxall?\n": b"+12.0000 V\n" * 8,
        b"imaxall?\n": b"+24.0000 mA\n" * 8,
    }[data]


def fastdac(port, data):
    if data.startswith(b"SPEC_ANA"):
        return struct.pack(">H", 0x8000 + port.next_reading()) * 5 + b"READ_FINISHED\r\n"
    identity = b"DAC-ADC_AD7734-AD5764_UNIT2\r\n"
    return {b"*IDN?\r": identity, b"*RDY?\r": b"READY\r\n"}.get(data, b"NOP\r\nNOP\r\n")


INSTRUMENTS = {
    "daq970a": (scpi, lambda meter: meter.read([101])[0] * 1000),
    "n7744": (scpi, lambda meter: meter.read([4])[0] * 2**20),
    "qontrol": (qontrol, lambda source: source.read_currents([3])[0] * 1e6),
    "fastdac": (fastdac, lambda meter: meter.read([0])[0] * 65536 / 20),
}


@pytest.mark.parametrize("fault_rate", [0.1, 0.3])
@pytest.mark.parametrize("name", INSTRUMENTS)
def test_a_reading_is_never_stale_or_damaged(name, fault_rate):
    answer, read = INSTRUMENTS[name]
    good = failed = 0
    for seed in range(10):
        port = Unreliable(answer, seed)
        port.model = b"DAQ970A" if name == "daq970a" else b"N7744A"
        driver = drivers.connect(name, port)
        port.fault_rate = fault_rate
        for _ in range(300):
            try:
                reading = read(driver)
            except (drivers.BadReply, KeyboardInterrupt):
                failed += 1
            else:
                good += 1
                assert reading == pytest.approx(port.readings, abs=1e-3), f"seed {seed}"
    assert good > 50
    assert failed > 0
