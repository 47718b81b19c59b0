"""`sim-contact` on the virtual clock, with the plant's true contact state."""

import math

import numpy as np

from steadyhand.configs.rig import load_rig
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.hal.contact_truth import CONTACT_TRUTH
from steadyhand.models.tracks.generator import generate_track

FAST_APPROACH = ("arm.contact.max_approach_speed_m_s=0.06", "arm.contact.surface_tolerance_m=0.003")


def make_settings(stiffness_n_m=200, latency_s=0.2):
    return f"tissue.sim.stiffness_n_m={stiffness_n_m}", f"arm.latency_s={latency_s}", f"arm.sim.delay_s={latency_s}"


class ContactBench(VirtualLab):
    """It is enabled, and its sensor is zeroed."""

    def __init__(self, *settings, has_stylus=False, seed=0):
        rig = load_rig("sim-contact", list(settings))
        super().__init__(rig if has_stylus else rig.copy_with_settings({"stylus": None}), seed)
        self.user = self.client()
        self.arm = self.user.arm
        self.user.enable()
        self.run(0.4)

    def play_heartbeat(self, seed=0, duration_s=40, **options):
        """Another client plays it, so that it outlasts the user's connection."""
        track = generate_track(duration_s, seed, **options)
        return self.client().tissue.play(np.c_[track.time_s, track.position_m])

    def record_truth(self, duration_s):
        """Run for `duration_s`, and return the records of `truth/sensor` meanwhile."""
        ring = self.rings["truth/sensor"]
        payloads = []
        step_count = math.ceil(duration_s / 0.1)
        for _ in range(step_count):
            last_number = ring.head[0]
            self.run(duration_s / step_count)
            payloads += ring.read_since(last_number, 1000)[0]
        return np.frombuffer(b"".join(payloads), CONTACT_TRUTH)

    def move_hand(self, start_m, end_m, duration_s):
        """Move the gripped stylus in a straight line, and return the records of `truth/sensor` meanwhile."""
        truths = []
        for position_m in np.linspace(start_m, end_m, round(duration_s / 0.02)):
            self.user.hand(position_m, buttons=1)
            truths.append(self.record_truth(0.02))
        return np.concatenate(truths)

    def get_detail(self):
        return self.user.status().loops["arm"].detail


def compute_rms_error_n(truth, force_n):
    return np.sqrt(np.mean((truth["normal_force_n"] - force_n) ** 2))
