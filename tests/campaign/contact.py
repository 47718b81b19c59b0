"""The campaign in contact: each round touches the tissue, injects one failure, sends more commands, and recovers."""

import contextlib
import math

import numpy as np
from campaign.injections import ALWAYS_FAULTING_FAILURES, PLANT_RESETTING_FAILURES, FaultCampaign
from campaign.invariants import LIMIT_MARGIN, MAX_DRIFT_M, Interval, PlantMonitor, close_intervals, make_mask
from scipy.interpolate import CubicSpline
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from steadyhand import Refused
from steadyhand.hal.records import allocate_record, get_field_view
from steadyhand.models.tracks.generator import generate_track

WITHDRAWAL_S = 1.5
"""From the end of contact mode until the arm is at rest, with its latency."""
RELEASE_S = 0.7
"""From the end of contact mode until the tool touches nothing."""
SPEED_WINDOW_S = 0.25
BEAT_WINDOW_S = 3.0
BEAT_PERIOD_NS = 20_000_000
IMMOBILISING_FAILURES = ("unplugged", "jammed", "jam that clears", "machine paused", *PLANT_RESETTING_FAILURES)
"""While the arm has one of these, no software can withdraw it."""
UNFAULTED_SENSOR_FAILURES = ("frozen", "garbage")
"""These end contact mode, and leave the arm ENABLED."""


def add_independent_beat(lab, seed):
    """Move the true tissue as a heart that no fault or stop of the daemon pauses."""
    track = generate_track(120, seed)
    spline = CubicSpline(track.time_s, track.position_m - track.position_m.mean(axis=0))
    offsets_m = spline(np.arange(0, track.duration_s, 0.001))
    # The track is cut at a sample that resembles the first in position and velocity, so that it can repeat.
    mismatches_m = sum(np.linalg.norm(offsets_m[60_000 + lag :][:50_000] - offsets_m[lag], axis=1) for lag in (0, 40))
    offsets_m = offsets_m[: 60_000 + np.argmin(mismatches_m)]
    ring = lab.rings["truth/tissue"]
    write = ring.write
    truth, truth_bytes = allocate_record(ring.dtype)
    marker_m = truth["marker_m"]
    stamps_ns = get_field_view(truth, "stamp_ns")
    last_ns = lab.clock.now_ns()

    def write_with_beat(stamp_ns, payload):
        """It also fills a gap, as when the machine was paused, so that the force meanwhile is checked."""
        nonlocal last_ns
        for sample_ns in (*range(last_ns + BEAT_PERIOD_NS, stamp_ns - BEAT_PERIOD_NS, BEAT_PERIOD_NS), stamp_ns):
            truth_bytes[:] = payload
            stamps_ns[0] = sample_ns
            np.add(marker_m, offsets_m[sample_ns // 1_000_000 % len(offsets_m)], marker_m)
            sequence_number = write(sample_ns, truth_bytes)
        last_ns = stamp_ns
        return sequence_number

    ring.write = write_with_beat


class ContactMonitor(PlantMonitor):
    """Checks the true force, depth and approach speed. `commanded` holds the intervals in which contact is allowed."""

    def __init__(self, lab):
        super().__init__(lab, "sensor")
        self.limits = lab.supervisor.rig.arm.contact
        self.immobile = []
        """The arm cannot move, so it need not withdraw. The other bounds apply."""
        self.peak_force_n = 0.0
        """Of the samples that were last checked."""
        self._period_s = 1 / self.config.rate_hz
        self._checked_s = 0.0

    def get_latest_truth(self):
        return np.frombuffer(self._ring.read_latest(), self._ring.dtype)[0]

    def check_samples(self):
        self.collect_samples()
        samples = np.frombuffer(b"".join(self._payloads), self._ring.dtype)
        beat_count = round(BEAT_WINDOW_S / self._period_s)
        del self._payloads[:-beat_count]
        time_s = samples["stamp_ns"] * 1e-9
        is_checked = (time_s > self._checked_s) & ~make_mask(self.disturbed, time_s)
        self._checked_s = time_s[-1]
        force_n = np.linalg.norm(samples["force_n"], axis=1)
        self.peak_force_n = force_n[is_checked].max(initial=0.0)

        # The tool may move as the tissue has recently moved, and at the approach speed on top of that.
        tip_m, surface_m = (np.sum(samples[key] * samples["normal"][-1], axis=1) for key in ("tip_m", "surface_m"))
        window = {"size": beat_count, "origin": (beat_count - 1) // 2, "mode": "nearest"}
        stroke_m = maximum_filter1d(surface_m, **window) - minimum_filter1d(surface_m, **window)
        speed_m_s = (np.interp(time_s - SPEED_WINDOW_S, time_s, tip_m) - tip_m - stroke_m) / SPEED_WINDOW_S
        is_allowed = make_mask(self.commanded, time_s)
        is_near = samples["depth_m"] > -self.limits.surface_tolerance_m
        for invariant, mask, values, bound in (
            ("force", True, force_n, self.limits.max_force_n),
            ("depth", True, samples["depth_m"], self.limits.max_depth_m + MAX_DRIFT_M),
            ("approach speed", is_allowed & is_near, speed_m_s, LIMIT_MARGIN * self.limits.max_approach_speed_m_s),
            ("contact after withdrawal", ~is_allowed & ~make_mask(self.immobile, time_s), force_n, 1e-9),
        ):
            self._check_bound(invariant, time_s[is_checked & mask], values[is_checked & mask], bound)
        for intervals in (self.commanded, self.disturbed, self.immobile):
            intervals[:] = [interval for interval in intervals if interval.end_s >= time_s[-1]]


class ContactCampaign(FaultCampaign):
    def __init__(self, lab, seed, has_independent_beat):
        self.contact_monitor = ContactMonitor(lab)
        if has_independent_beat:
            add_independent_beat(lab, seed)
        super().__init__(lab, seed)
        self.monitors["arm"].braking_s = WITHDRAWAL_S
        self.peak_forces_n = {}
        """By injection."""
        self._has_independent_beat = has_independent_beat
        self._loop = None
        self._held_force_n = 0.0

    def end_commands(self, robot):
        super().end_commands(robot)
        if robot == "arm":
            self._end_contact()

    def send_random_command(self, client, robot):
        kind = self.choose_random(["contact", "follow", "start", "press", "verb", "verb", "verb", "disconnect"])
        if kind == "contact":
            self._request_contact(client, client.arm.hold_force, self.random.uniform(0.5, 2))
        elif kind == "follow" and self.send_request(client, "arm", client.arm.follow):
            self._end_contact()
        elif kind == "start":
            self._move_to_start(client, "arm")
        elif kind == "press":
            self._press_without_contact_mode(client)
        elif kind == "verb":
            self.send_verb(client, robot, self.choose_random(["enable", "resume", "stop", "pause", "disable"]))
        elif kind == "disconnect" and not self._is_racing:
            self.replace_client(client)

    def _collect_samples(self):
        self.contact_monitor.collect_samples()
        super()._collect_samples()

    def _end_contact(self):
        close_intervals(self.contact_monitor.commanded, self.now_s + RELEASE_S)

    def _request_contact(self, client, method, *arguments, **options):
        self.add_log(f"{method.__name__} {arguments} {options}")
        interval = Interval(self.now_s)
        self.contact_monitor.commanded.append(interval)

        def request_contact():
            goal = method(*arguments, **options)
            wait = goal.wait

            def wait_until_ended(timeout_s):
                """`hold_force` goes on after it is reached."""
                try:
                    wait(timeout_s)
                except Refused as error:
                    self.add_log(f"contact ended: {error}")
                    close_intervals([interval], self.now_s + RELEASE_S)
                    raise
                return False

            goal.wait = wait_until_ended
            return goal

        if not self.send_request(client, "arm", request_contact):
            interval.end_s = -math.inf

    def _press_without_contact_mode(self, client):
        """Send the tip to a random point below the surface, which the clearance must keep it from."""
        target_m = self.contact_monitor.get_latest_truth()["surface_m"] + [*self.random.uniform(-0.03, 0.03, 2), -0.01]
        if self.random.random() < 0.5:
            is_accepted = self.send_request(client, "arm", client.arm.move_cp, target_m)
        else:
            expiry_s = 2 * self.monitors["arm"].config.stream_timeout_s
            is_accepted = self.send_request(client, "arm", client.arm.servo_cp, target_m, expiry_s=expiry_s)
        if is_accepted:
            self._end_contact()

    def _move_to_start(self, client, robot):
        target = np.array(self.monitors[robot].config.start_rad)
        if self.send_request(client, robot, client[robot].move_jp, target, target=target) and robot == "arm":
            self._end_contact()

    def _list_failures(self, loop):
        self._loop = loop
        kinds = [kind for kind in super()._list_failures(loop) if kind != "lost"]  # that affects only a pose
        if loop == "arm":
            kinds += ["stop", "stop", "disconnect"]
        elif loop == "sensor":
            kinds += ["bias_jump"] * 2
        return kinds

    def _start_motion(self, robot):
        """Return to the start poses, start the beat, and approach. Most rounds go on until the tool presses."""
        for name in self.robots:
            self.send_verb(self.observer, name, "stop")
            self.send_verb(self.observer, name, "resume")
        client = self.choose_random(self.clients)
        client.hand([0, 0, 0])
        for name in ("arm", "tissue"):
            self._move_to_start(client, name)
            self._run_until(lambda name=name: not self.expectations[name].goals, 5.0)
        close_intervals(self.contact_monitor.immobile + self.contact_monitor.disturbed, self.now_s)
        self.run(0.3)
        if not self._has_independent_beat and self.random.random() < 0.85:
            track = generate_track(20, int(self.random.integers(1000)))
            self.send_request(client, "tissue", client.tissue.play, np.column_stack([track.time_s, track.position_m]))
        if self.random.random() < 0.75:
            self._request_contact(client, client.arm.hold_force, self.random.uniform(0.5, 1.5), keep_learned=True)
        else:
            self._request_contact(client, client.arm.follow, contact=True)
            self._press_with_stylus(client)
        is_early = self.random.random() < 0.15
        depth_m = self.random.uniform(-0.02, 0) if is_early else 0.002
        self._run_until(lambda: self.contact_monitor.get_latest_truth()["depth_m"] > depth_m, 8.0)
        self.run(0.01 if is_early else self.random.uniform(0.01, 1.5))
        self.counts["in contact"] += bool(self.contact_monitor.get_latest_truth()["normal_force_n"])
        self._check_round("approach")

    def _press_with_stylus(self, client):
        """The hand moves down far enough to exceed every limit, until the round's clean-up releases it."""
        end_s = self.now_s + 8.0
        hand_m = np.zeros(3)
        velocity_m_s = np.array([*self.random.uniform(-0.005, 0.005, 2), -self.random.uniform(0.05, 0.2)])
        change_count = self.expectations["arm"].change_count

        def move_hand():
            if self.now_s < end_s and self.expectations["arm"].change_count == change_count:
                hand_m[:] += 0.05 * velocity_m_s
                with contextlib.suppress(Refused):
                    client.hand(hand_m.tolist(), buttons=1)
                self.lab.schedule(0.05, move_hand)

        move_hand()

    def _run_until(self, condition, timeout_s):
        deadline_s = self.now_s + timeout_s
        while not condition() and self.now_s < deadline_s:
            self.run(0.04)

    def _inject_failure(self, loop, robot, kind):
        monitor = self.contact_monitor
        if (loop == "arm" and kind in IMMOBILISING_FAILURES) or kind == "machine paused":
            monitor.immobile.append(Interval(self.now_s))
        if loop in self.robots and kind in PLANT_RESETTING_FAILURES:
            monitor.disturbed.append(Interval(self.now_s - 0.02))
        if loop == "arm" and kind in PLANT_RESETTING_FAILURES:
            self._measure_held_force()
        if kind == "stop":
            self.send_verb(self.choose_random(self.clients), "arm", self.choose_random(["stop", "pause"]))
        elif kind == "disconnect":
            self.replace_client(self.expectations["arm"].owner or self.clients[0])
        elif kind == "jammed":
            # A heartbeat's small travel can delay the fault, so this jam too may clear with setpoints in flight.
            return self._inject_jam(robot, 0.8)
        else:
            return super()._inject_failure(loop, robot, kind)
        return self.run(0.8)

    def _measure_held_force(self):
        """A real arm would stay where it is, but a simulated one restarts. Compute the force on an arm that stayed."""
        tip_m = self.contact_monitor.get_latest_truth()["tip_m"]

        def sample_force():
            truth = self.contact_monitor.get_latest_truth()
            depth_m = (truth["surface_m"] - tip_m) @ truth["normal"]
            self._held_force_n = max(self._held_force_n, self._rig.tissue.sim.stiffness_n_m * depth_m)

        for delay_s in np.arange(0, 1.2, 0.02):
            self.lab.schedule(delay_s, sample_force)

    def _pause_machine(self):
        super()._pause_machine()
        self.monitors["arm"].commanded.append(Interval(self.now_s, self.now_s + WITHDRAWAL_S))

    def _check_status(self, robot, kind, is_powered):
        is_unfaulted = self._loop == "sensor" and kind in UNFAULTED_SENSOR_FAILURES
        super()._check_status(robot, kind, is_powered and not is_unfaulted)
        can_withdraw = robot == "arm" and not self.contact_monitor.immobile and kind in ALWAYS_FAULTING_FAILURES
        if can_withdraw and self.contact_monitor.get_latest_truth()["normal_force_n"]:
            self.contact_monitor.add_violation("no withdrawal", f"at {self.now_s:.3f} s")

    def _check_round(self, injection):
        monitor = self.contact_monitor
        monitor.check_samples()
        self.peak_forces_n[injection] = max(
            self.peak_forces_n.get(injection, 0), monitor.peak_force_n, self._held_force_n
        )
        self._held_force_n = 0.0
        self.monitors["arm"].violations += monitor.violations
        monitor.violations.clear()
        super()._check_round(injection)
