"""A real driver connected to its emulator in memory, on the virtual clock."""

import importlib
from collections import deque

import numpy as np

from steadyhand.configs.drivers import load_driver_class
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.hal.clock import VirtualClock
from steadyhand.hal.driver import Fault, Setup
from steadyhand.hal.drivers.wires import Link, Wires
from steadyhand.hal.emulators.ports import Peer, Ports

DEVICES = {"dynamixel": "continuum", "elite": "arm", "gluon": "tissue"}
IDENTITIES = {
    "dynamixel": "XL330-M288 motors 1, 2, 3 on a virtual port",
    "elite": "EC63 at 127.0.0.1",
    "gluon": "Gluon E0000001-E0000002-E0000003-E0000004-E0000005-E0000006",
}
_CALIBRATIONS = {
    "dynamixel": 'kind = "tendons"\ndirections = [1, -1, 1]\nzero_counts = [4090, 30, 2000]\ndelay_s = 0.002',
    "elite": 'kind = "latency"\nlatency_s = {latency_s}',
    "gluon": 'kind = "gluon-zero"',
}


def make_driver_rig(driver, directory, calibrated=True, **settings):
    """Return a one-robot rig. `settings` are driver keys, or device keys if prefixed with _. Write __ for a dot."""
    device = DEVICES[driver]
    keys = {"driver": driver, driver: {}}
    if driver == "dynamixel":  # two of the spools cross the encoder's zero as the robot bends
        rig = load_rig("sim-geared")
        keys |= {"sim.directions": [1, -1, 1], "sim.zero_counts": [4090, 30, 2000]}
    else:
        (directory / "rig.toml").write_text(f"format = 1\n[{device}]\n")
        rig = load_rig(directory / "rig.toml")
    if calibrated:
        keys["calibration"] = str(path := directory / f"{driver}.toml")
        latency_s = settings.get("lookahead_s", 0.2) + 0.02 + settings.get("_sim__lag_s", 0)
        calibration = _CALIBRATIONS[driver].format(latency_s=latency_s)
        path.write_text(f'format = 1\ndevice = "{IDENTITIES[driver]}"\n{calibration}\n')
    for key, value in settings.items():
        keys[(key[1:] if key[0] == "_" else f"{driver}.{key}").replace("__", ".")] = value
    return rig.copy_with_settings({f"{device}.{key}": value for key, value in keys.items()})


class MemoryPorts(Ports):
    def __init__(self):
        super().__init__()
        self.channels = {}
        self.lines = {}
        self.inbox = deque()

    def serial(self, channel):
        path = f"/dev/pts/memory-{len(self.lines)}"
        self.lines[path] = Peer(channel, lambda data: None)
        return self.lines[path], path

    def tcp(self, channel):
        self.channels[len(self.channels) + 1] = channel
        return len(self.channels)

    udp = tcp

    def read_arrivals(self):
        while self.inbox:
            yield self.inbox.popleft()


class MemoryLink(Link):
    def __init__(self, wires, peer, stream_type):
        self._wires = wires
        self._peer = peer
        self._stream_type = stream_type
        self._received = deque()
        peer.deliver = self._received.append
        peer.hang_up = lambda: setattr(peer, "connected", False)

    def send(self, data):
        self._check_connected()
        self._wires.sent_packets.append(data)
        self._wires.send_to_emulator(self._peer, data)

    def receive(self, wait_s=0.0):
        wires = self._wires
        deadline_ns = wires.now_ns() + (max(1, round(wait_s * 1e9)) if wait_s > 0 else 0)
        wires.advance_emulator()
        while not self._received and wires.now_ns() < deadline_ns:
            wires.sleep_until(min(deadline_ns, wires.due_ns))
        self._check_connected()
        if not self._stream_type:
            return self._received.popleft() if self._received else b""
        data = b"".join(self._received)
        self._received.clear()
        return data

    def close(self):
        self._peer.deliver = lambda data: None
        if self._stream_type == "tcp":
            self._peer.connected = False
            self._wires.send_to_emulator(self._peer, b"")

    def _check_connected(self):
        if not self._peer.connected:
            raise Fault("lost the link: the other end hung up", "Connect it again.")


class MemoryWires(Wires):
    """Also the driver's clock. The emulator is advanced before every operation that could observe it."""

    def __init__(self, rig, driver, clock=None, rings=None):
        self.base_clock = clock or VirtualClock()
        self.clock = self
        self.now_ns = self.base_clock.now_ns
        self.sent_packets = deque(maxlen=10_000)
        device = DEVICES[driver]
        self._driver = driver
        module = importlib.import_module(f"steadyhand.hal.emulators.{driver}")
        self.emulator = module.emulator(Setup(rig, device, rings or {}), MemoryPorts())
        self.rig = rig.copy_with_settings({f"{device}.{key}": value for key, value in self.emulator.settings.items()})
        self.due_ns = self.now_ns()

    def make_driver(self):
        device = DEVICES[self._driver]
        return load_driver_class(device, self._driver)(Setup(self.rig, device, {}), self)

    def sleep_until(self, deadline_ns):
        self.base_clock.sleep_until(deadline_ns)
        self.advance_emulator()
        return self.now_ns()

    def sleep(self, duration_s):
        return self.sleep_until(self.now_ns() + round(duration_s * 1e9))

    def advance_emulator(self):
        while self.due_ns <= self.now_ns():
            self.due_ns = self.emulator.serve(self.due_ns)

    def send_to_emulator(self, peer, data):
        self.advance_emulator()
        self.emulator.ports.inbox.append((peer, data))
        self.due_ns = self.emulator.serve(self.now_ns())

    def inject_failure(self, kind):
        self.advance_emulator()
        self.emulator.fail(kind)

    def serial(self, path, baud):
        return MemoryLink(self, self.emulator.ports.lines[path], "serial")

    def tcp(self, host, port):
        link = MemoryLink(self, peer := Peer(self.emulator.ports.channels[port], None), "tcp")
        self.send_to_emulator(peer, b"")
        return link

    def udp(self, host, port):
        return MemoryLink(self, Peer(self.emulator.ports.channels[port], None), None)


class EmulatedLab(VirtualLab):
    """The daemon on the virtual clock, with one robot behind its real driver. The emulator outlives its loop."""

    def __init__(self, rig, driver, monkeypatch):
        self._rig = rig
        self._driver = driver
        self._monkeypatch = monkeypatch
        self.wires = None
        self.name = DEVICES[driver]
        # Address locks are host-wide, and every test process generates the same addresses.
        monkeypatch.setattr("steadyhand.daemon.loop.device._lock_address", lambda address: None)
        super().__init__(rig.copy_with_settings({f"{self.name}.driver": "sim"}))
        self.poll_callbacks.append(self.wires.advance_emulator)
        self.emulator = self.wires.emulator
        self.inject_failure = self.wires.inject_failure
        self.api_client = self.client()
        self.robot = getattr(self.api_client, self.name)

    def start_loop(self, name, rig):
        self.wires = self.wires or MemoryWires(self._rig, self._driver, self.clock, self.rings)
        module_name = load_driver_class(self.name, self._driver).__module__
        self._monkeypatch.setattr(f"{module_name}.Wires", lambda: self.wires)
        super().start_loop(name, self.wires.rig)

    def get_robot_status(self):
        return self.api_client.status().robots[self.name]

    def run_and_sample_joints(self, duration_s):
        """Run for `duration_s`, and return the robot's true joint positions, sampled every 10 ms."""
        joints = []
        for _ in range(round(duration_s * 100)):
            self.run(0.01)
            joints.append(self.api_client.newest(f"truth/{self.name}")["joints"].copy())
        return np.array(joints)
