"""The campaign on an arm that carries a continuum robot through a port. The two have one owner and one stop."""

import copy
import math

import numpy as np
from campaign.injections import PLANT_RESETTING_FAILURES, SAMPLE_AGE_S, FaultCampaign
from campaign.invariants import MAX_DRIFT_M, Interval, PlantMonitor, close_intervals, make_mask
from helpers.body_gaps import TrueBody, compute_gaps_m, interpolate_rows
from scipy.spatial.transform import Rotation

from steadyhand.daemon.kinds.continuum.jog import JOG_SPEED_M_S
from steadyhand.hal.arm import build_kinematic_chain
from steadyhand.models.arm.kinematics import compute_forward_kinematics

PAIR = ("arm", "continuum")
SLIP_S = 0.02


class ToolMonitor(PlantMonitor):
    """Checks the true shaft against the port, and the true rod and links against what they must keep clear of."""

    def __init__(self, lab, monitors):
        super().__init__(lab, "arm")
        self.name = "tool"
        self._rig = lab.supervisor.rig
        self._monitors = monitors
        self._others = {name: PlantMonitor(lab, name) for name in ("continuum", "tissue")}
        self._bodies = TrueBody(self.config, self._rig.continuum), TrueBody(self._rig.tissue)
        self._excused_m = {}
        # A port is measured with the arm itself, so the true one is on the true shaft at the start pose.
        tip_m, _ = compute_forward_kinematics(build_kinematic_chain(self.config), np.array(self.config.start_rad))
        depth_m = math.dist(tip_m, self.config.remote_centre.position_m)
        tips_m, axes = self._locate_shafts(np.frombuffer(self._ring.read_latest(), self._ring.dtype))
        self._port_m = tips_m[0] - depth_m * axes[0]

    def collect_samples(self):
        super().collect_samples()
        for other in self._others.values():
            other.collect_samples()

    def check_samples(self):
        """Call before the robots' own monitors, which discard their past intervals."""
        samples = self.take_samples()
        rod, tissue = (other.take_samples() for other in self._others.values())
        time_s = samples["stamp_ns"] * 1e-9
        tip_m, point_m, tissue_rad = (
            interpolate_rows(samples["stamp_ns"], source["stamp_ns"], source[field])
            for source, field in ((rod, "tip_m"), (tissue, "marker_m"), (tissue, "joints"))
        )
        arm_monitor = self._monitors["arm"]
        self.coasting = arm_monitor.coasting
        shaft_tips_m, axes = self._locate_shafts(samples)
        is_inside = (shaft_tips_m - self._port_m) @ self.config.remote_centre.direction > 0
        is_checked = is_inside & ~make_mask(arm_monitor.disturbed, time_s)
        offsets_m = np.linalg.norm(np.cross(shaft_tips_m - self._port_m, axes), axis=1)
        self._check_bound("port", time_s[is_checked], offsets_m[is_checked], self.config.remote_centre.tolerance_m)

        is_excused = make_mask([span for monitor in self._monitors.values() for span in monitor.disturbed], time_s)
        gaps_m = compute_gaps_m(self._bodies[0], samples["joints"], self._bodies[1], tissue_rad)
        has_link = self._bodies[0].is_link[:, None] | self._bodies[1].is_link
        outside_m = np.maximum(self.config.workspace_lower_m - tip_m, tip_m - self.config.workspace_upper_m)
        for invariant, depths_m in (
            ("link clearance", self.config.link_clearance_m - gaps_m[:, has_link].min(axis=1)),
            ("rod's clearance", self.config.clearance_m - np.linalg.norm(tip_m - point_m, axis=1)),
            ("rod's workspace", outside_m.max(axis=1)),
        ):
            self._check_bound(invariant, time_s, self._subtract_excused(invariant, depths_m, is_excused), MAX_DRIFT_M)

    def _subtract_excused(self, invariant, depths_m, is_excused):
        """A penetration that a failure itself has caused may remain, and must not grow."""
        excused_m = self._excused_m.get(invariant, 0.0)
        excess_m = []
        for depth_m, is_failure in zip(np.maximum(depths_m, 0).tolist(), is_excused.tolist(), strict=True):
            excused_m = depth_m if is_failure else min(excused_m, depth_m)
            excess_m.append(depth_m - excused_m)
        self._excused_m[invariant] = excused_m
        return np.array(excess_m)

    def _locate_shafts(self, samples):
        """Return the true `tool_m` and the shaft's direction."""
        attitudes = Rotation.from_quat(samples["attitude"].copy())
        tips_m = samples["marker_m"] + attitudes.apply(np.subtract(self.config.tool_m, self.config.marker_m))
        return tips_m, attitudes.apply([0, 0, 1])


class MountedCampaign(FaultCampaign):
    def __init__(self, lab, seed):
        self.tool_monitor = None
        super().__init__(lab, seed)
        self.monitors["continuum"].slip_sample_count = round(SLIP_S * self._rig.continuum.rate_hz)
        self.run(0.02)
        self.tool_monitor = ToolMonitor(lab, self.monitors)
        self._home_m = self.observer.arm.measured_cp().position

    def send_verb(self, client, robot, verb):
        if robot in PAIR:
            partner = PAIR[robot == "arm"]
            if verb in ("stop", "pause", "disable"):
                self.end_commands(partner)
            if verb in ("disable", "resume"):
                self.expectations[partner].needs_resume = False
            if verb == "disable" and robot == "arm":
                self.monitors["continuum"].relaxing.append(Interval(self.now_s))
        return super().send_verb(client, robot, verb)

    def send_motion(self, client, robot, kind):
        """Most of the arm's joint goals leave the port and must be refused, so it also gets Cartesian ones."""
        if robot in PAIR and self.random.random() < 0.8:
            client = self.expectations[PAIR[robot == "arm"]].owner or client
        self.poll_goals()
        if robot in PAIR and self.random.random() < 0.35:
            self._follow_together(client)
        elif robot == "arm" and kind in ("move", "stream") and self.random.random() < 0.8:
            goal_m = self._home_m + self.random.normal(0, self.choose_random([0.01, 0.03]), 3)
            if kind == "move":
                self.send_request(client, robot, client.arm.move_cp, goal_m)
            else:
                method = self.choose_random([client.arm.servo_cp, client.arm.interpolate_cp])
                self._stream_setpoints(client, robot, method, goal_m)
        else:
            super().send_motion(client, robot, kind)

    def _follow_together(self, client):
        arm_monitor = self.monitors["arm"]
        arm_expectation = self.expectations["arm"]
        earlier_intervals = list(arm_monitor.commanded)
        interval = Interval(self.now_s)
        arm_monitor.commanded.append(interval)
        if not self.send_request(client, "continuum", client.continuum.follow):
            interval.end_s = -math.inf
            return
        self.counts["combined follows"] += 1
        close_intervals(earlier_intervals, self.now_s + arm_monitor.braking_s)
        arm_expectation.goals.append((self.expectations["continuum"].goals[-1][0], interval, None))
        arm_expectation.owner = self.expectations["continuum"].owner
        arm_expectation.target = None
        arm_expectation.change_count += 1

    def _choose_target(self, robot):
        target = super()._choose_target(robot)
        if robot != "continuum":
            return target
        config = self._rig.continuum
        insertion_m = self.random.uniform(config.insertion.min_m, config.insertion.max_m)
        return np.array([target[0], target[1] * config.limits.bend_rad / 1.7, insertion_m])

    def _choose_change(self, robot):
        change = super()._choose_change(robot)
        return np.append(change, self.random.normal(0, 0.003)) if robot == "continuum" else change

    def _collect_samples(self):
        if self.tool_monitor:
            self.tool_monitor.collect_samples()
        super()._collect_samples()

    def _recover_robots(self):
        """A stage that a failure has driven beyond its travel refuses `enable`. Return it as the message says."""
        monitor = self.monitors["continuum"]
        config = monitor.config
        insertion_m = monitor.get_true_joints()[2]
        excess_m = insertion_m - np.clip(insertion_m, config.insertion.min_m, config.insertion.max_m)
        if abs(excess_m) > MAX_DRIFT_M:
            monitor.disturbed.append(Interval(self.now_s - SAMPLE_AGE_S))  # the last round has judged the excess
            self.counts["stage jogged back"] += 1
            robot = self.observer.continuum
            self.send_verb(self.observer, "continuum", "disable")
            self.send_verb(self.observer, "continuum", "resume")
            robot.enable(calibrating=True)
            robot.move_jr([0] * config.tendon_count + [-1.5 * excess_m / config.motors.spool_radius_m])
            self.run(abs(1.5 * excess_m) / JOG_SPEED_M_S + 0.5)
            self.send_verb(self.observer, "continuum", "disable")
        super()._recover_robots()

    def _inject_failure(self, loop, robot, kind):
        if loop == "arm" and kind in PLANT_RESETTING_FAILURES:  # the new plant's flange jumps, with the rod on it
            self.monitors["continuum"].disturbed.append(Interval(self.now_s - SAMPLE_AGE_S))
        if kind == "jammed":  # a slow arm may fault just before the jam clears
            self._inject_jam(robot, 0.8)
        else:
            super()._inject_failure(loop, robot, kind)

    def _inject_jam(self, robot, duration_s):
        """The jump of an arm whose jam clears is a push on the rod, through its base."""
        coasting = self.monitors[robot].coasting
        earlier_count = len(coasting)
        super()._inject_jam(robot, duration_s)
        if robot == "arm":
            self.monitors["continuum"].disturbed += map(copy.copy, coasting[earlier_count:])

    def _check_round(self, injection):
        self.tool_monitor.check_samples()
        self.violations += [(injection, *violation, list(self.log)) for violation in self.tool_monitor.violations]
        self.tool_monitor.violations.clear()
        super()._check_round(injection)
