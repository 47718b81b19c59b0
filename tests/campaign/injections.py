"""The campaign: each round sets robots moving, injects one failure, sends more commands, and recovers."""

import math

import numpy as np
from campaign.clients import POWERED_STATES, RandomClients
from campaign.invariants import MAX_RELAX_SPEED_M_S, MIN_MOVING_SPEED_M_S, Interval, close_intervals

from steadyhand import Refused

ALWAYS_FAULTING_FAILURES = ("unplugged", "silent", "frozen", "garbage", "killed", "hung", "raises")
"""The other failures may be tolerated, or be detectable only under load."""
DISTURBING_FAILURES = ("broken tendon", "dead motor", "pushed")
"""These apply a force to the continuum robot, or remove one."""
PLANT_RESETTING_FAILURES = ("killed", "hung")
"""A simulated plant is destroyed with its loop, and the next starts at the home position."""
CONTROL_LOSS_FAILURES = ("unplugged", "machine paused")
"""These prevent a moving continuum robot from braking, so its backbone oscillates freely."""
SETTLING_S = 1.0
SAMPLE_AGE_S = 0.004
"""A simulated plant runs up to this far behind the clock, so a failure acts on it that much earlier."""
MAX_RUNAWAY_M = 0.02
MAX_JUMP_M = 0.03
STALL_RECOVERY_S = 0.1

TUNING_SETTINGS = (
    {"continuum.tip_mass_kg": 0.01},
    {"continuum.tip_mass_kg": 0.005, "continuum.control.bandwidth_hz": 18},
    {"continuum.control.delay_s": 0, "continuum.control.bandwidth_hz": 40},
    {"continuum.control.delay_s": 0, "continuum.control.bandwidth_hz": 20},
    {"continuum.control.bandwidth_hz": 4},
    {"continuum.control.controller": "sdre"},
)


class FaultCampaign(RandomClients):
    def __init__(self, lab, seed):
        super().__init__(lab, np.random.default_rng(seed))
        self.violations = []
        self._is_at_rest = False
        """Whether every robot has settled before the failure is injected."""
        self._rig = lab.supervisor.rig
        self._stylus_watch = self.observer.watch("stylus") if self._rig.stylus else None

    def run_round(self, kind=None):
        self.log.clear()
        loop = self.choose_random([*self.robots * 2, *(name for name in self.lab.runners if name not in self.robots)])
        robot = loop if loop in self.robots else "arm"
        kind = kind or self.choose_random(self._list_failures(loop))
        self._recover_robots()
        self._start_motion(robot)

        monitor = self.monitors[robot]
        is_powered = self.get_state(robot) in POWERED_STATES
        is_moving = is_powered and monitor.get_tip_speed_m_s() > MIN_MOVING_SPEED_M_S
        self.counts.update({"injections": 1, "on a powered robot": is_powered, "on a powered, moving robot": is_moving})
        injected_s = self.now_s
        self.add_log(f"inject {kind} in {loop}")
        is_disturbed = kind in DISTURBING_FAILURES or (kind in CONTROL_LOSS_FAILURES and not self._is_at_rest)
        if loop == robot and (kind in PLANT_RESETTING_FAILURES or (is_disturbed and robot == "continuum")):
            monitor.disturbed.append(Interval(self.now_s - SAMPLE_AGE_S))
        if loop == "continuum" and (kind == "frozen encoders" or (kind == "silent" and not self._is_at_rest)):
            monitor.blind.append(Interval(self.now_s))
        self._inject_failure(loop, robot, kind)
        self._check_status(robot, kind, is_powered)
        self.counts[f"{loop} {kind}: {self.get_state(robot)}"] += 1

        for condition in ("disturbed", "blind", "coasting"):
            latest = getattr(monitor, condition)[-1:]
            self.counts[f"{condition} robot"] += bool(latest and latest[0].start_s >= injected_s - SAMPLE_AGE_S)
        self._clear_failure(loop)
        close_intervals(monitor.blind, self.now_s + SETTLING_S)
        self.run(0.3)
        self.run_race(
            lambda client: self.send_random_command(client, robot),
            lambda client: self.send_random_command(client, robot),
            self.random.uniform(0, 0.02),
        )
        self.run(self.random.uniform(0.1, 0.7))
        self._check_round(f"{loop} {kind}")

    def _list_failures(self, loop):
        kinds = [*self._get_driver(loop).FAILURES, "killed", "hung", "raises", "stall", "repeated stalls", "dropout"]
        if loop in self.robots:
            kinds += ["machine paused", "disable", "aborted enable"]
        if loop == "continuum":
            kinds += ["tune", "stall", "repeated stalls", "dropout"]
        elif loop in self.robots:
            kinds += ["jam that clears"] * 2
        return kinds

    def _get_driver(self, loop):
        driver = self.lab.driver(loop)
        return getattr(driver, "camera", driver)

    def _recover_robots(self):
        """With every failure cleared, each robot must accept `enable` immediately or, if disturbed, settle again."""
        for robot, monitor in self.monitors.items():
            disturbed = monitor.is_disturbed(self.now_s)
            for _ in range(30 if disturbed else 1):
                self.send_verb(self.observer, robot, "resume")  # which also clears a stop from before a fault
                self.send_verb(self.observer, robot, "enable")
                self.run(SETTLING_S if disturbed and robot == "continuum" else 0.02)
                if self.get_state(robot) in POWERED_STATES and not (disturbed and self._is_oscillating(robot)):
                    break
                self._check_round("recovery")
            else:
                monitor.add_violation("enable was refused", f"at {self.now_s:.3f} s")
            close_intervals(monitor.disturbed, self.now_s)
        for robot in self.robots:
            if self.get_state(robot) == "PAUSED":
                self.send_verb(self.observer, robot, "resume")

    def _is_oscillating(self, robot):
        speeds_m_s = []
        for _ in range(10):
            self.run(0.01)
            speeds_m_s.append(self.monitors[robot].get_tip_speed_m_s())
        return max(speeds_m_s) > MAX_RELAX_SPEED_M_S

    def _start_motion(self, robot):
        """Start motion. In 20 % of rounds, then pause, so that the failure is injected while holding a pose."""
        for other in self.robots:
            client = self.expectations[other].owner or self.choose_random(self.clients)
            self.send_motion(client, other, self.choose_random(["move", "move", "path"]))
        client = self.expectations[robot].owner or self.choose_random(self.clients)
        self._is_at_rest = self.random.random() < 0.2
        if self._is_at_rest:
            self.run(1.5)
            stopping_client = self.choose_random(self.clients)
            for other in self.robots:
                self.send_verb(stopping_client, other, "pause")
            self.run(self.monitors[robot].braking_s + 1.2)
            return
        self.run(self.random.uniform(0.3, 0.8))
        if self.random.random() < 0.5:
            self.send_random_motion(client, robot)
            self.run(self.random.uniform(0.01, 0.2))

    def _inject_failure(self, loop, robot, kind):
        driver = self._get_driver(loop)
        if kind == "killed":
            self.lab.kill_loop(loop)
        elif kind == "hung":
            self.lab.stall_loop(loop, 5)
        elif kind == "raises":
            self.lab.runners[loop].step.compute_command = lambda record: 1 / 0
        elif kind == "stall":
            self._inject_stall(loop, self.random.uniform(0.002, 0.06))
        elif kind == "repeated stalls":
            gap_s = self.random.uniform(0.003, 0.03)
            for _ in range(30):
                self._inject_stall(loop, gap_s)
                self.run(gap_s + 0.004)
        elif kind == "machine paused":
            self._pause_machine()
        elif kind == "dropout":
            driver.fail("silent" if "silent" in driver.FAILURES else "frozen")
            self.run(self.random.uniform(0.005, 0.045))
            driver.fail(None)
        elif kind == "jam that clears":
            self._inject_jam(robot, self.random.uniform(0.005, 0.6))
        elif kind == "disable":
            self.send_verb(self.choose_random(self.clients), robot, "disable")
        elif kind == "aborted enable":
            self._abort_enable(robot)
        elif kind == "tune":
            self._inject_tuning()
        else:
            driver.fail(kind)
        self.run(1.3 if loop == "servo" else 0.8)  # a camera may be silent for a second

    def _inject_jam(self, robot, duration_s):
        """A released servo jumps to its setpoint, which must be near, and equal its position after the fault."""
        monitor = self.monitors[robot]
        period_s = 1 / monitor.config.rate_hz
        reaction_s = monitor.response_s + 3 * period_s
        self._get_driver(robot).fail("jammed")
        faulted_s = 0.0
        for _ in range(round(duration_s / period_s)):
            faulted_s += period_s * (self.get_state(robot) == "FAULT")
            self.run(period_s)
        self._get_driver(robot).fail(None)
        if faulted_s < reaction_s:
            monitor.coasting.append(Interval(self.now_s, self.now_s + 2 * reaction_s))
            joints = [monitor.get_true_joints()]
            self.run(3 * period_s)
            joints.append(monitor.get_true_joints())
            if (jump_m := math.dist(*monitor.compute_tips_m(np.array(joints)))) > MAX_JUMP_M:
                monitor.add_violation("jump after a jam", f"{jump_m:.3f} m at {self.now_s:.3f} s")

    def _inject_stall(self, loop, gap_s):
        self.lab.stall_loop(loop, gap_s)
        if loop == "continuum" and not self._is_at_rest:
            self.monitors[loop].coasting.append(Interval(self.now_s, self.now_s + gap_s + STALL_RECOVERY_S))

    def _pause_machine(self):
        continuum = self.monitors.get("continuum")
        if continuum and not self._is_at_rest:
            continuum.disturbed.append(Interval(self.now_s - SAMPLE_AGE_S))
        self.lab.clock.sleep_until(self.lab.clock.now_ns() + round(self.random.uniform(0.5, 3) * 1e9))
        for robot in self.robots:
            self.end_commands(robot)
            if robot != "continuum":  # it has stopped at its last setpoint, and has no need to brake
                close_intervals(self.monitors[robot].commanded, self.now_s + 2 / self.monitors[robot].config.rate_hz)

    def _abort_enable(self, robot):
        """The safe state must keep monitoring after an aborted enable, so that a broken tendon is not wound in."""
        self.send_verb(self.observer, robot, "disable")
        self.run(0.5)
        driver = self._get_driver(robot)
        enable_driver = driver.enable

        def enable_and_schedule_disable():
            self.lab.schedule(self.random.uniform(0, 0.006), lambda: self.send_verb(self.clients[1], robot, "disable"))
            enable_driver()

        driver.enable = enable_and_schedule_disable
        self.send_verb(self.clients[0], robot, "enable")
        del driver.enable
        if robot == "continuum":
            self.run(0.1)
            wound_m = driver.robot.plant.wound_m[0]
            self.monitors[robot].disturbed.append(Interval(self.now_s - SAMPLE_AGE_S))
            driver.fail("broken tendon")
            self.run(1.0)
            if (runaway_m := driver.robot.plant.wound_m[0] - wound_m) > MAX_RUNAWAY_M:
                self.monitors[robot].add_violation("a broken tendon was wound in", f"{runaway_m:.3f} m")

    def _inject_tuning(self):
        """Tune to plausible but wrong values. In 30 % of rounds they are kept for the following rounds."""
        original = {
            "continuum.tip_mass_kg": self._rig.continuum.tip_mass_kg,
            **{
                f"continuum.control.{key}": getattr(self._rig.continuum.control, key)
                for key in ("bandwidth_hz", "delay_s")
            },
        }
        self.send_verb(self.observer, "continuum", "pause")
        for settings in (self.choose_random(TUNING_SETTINGS), *([{}] if self.random.random() < 0.7 else [])):
            self.add_log(f"tune {settings}")
            try:
                self.observer.tune(original | settings)
            except Refused as error:
                self._count_rejection(error)
            self.run(0.5)

    def _clear_failure(self, loop):
        self.add_log("clear")
        vars(self.lab.runners[loop].step).pop("compute_command", None)
        self._get_driver(loop).fail(None)

    def _check_status(self, robot, kind, is_powered):
        robots = self.observer.status().robots
        monitor = self.monitors[robot]
        if is_powered and kind in ALWAYS_FAULTING_FAILURES and robots[robot].state != "FAULT":
            monitor.add_violation("no fault was reported", f"the state is {robots[robot].state}")
        if fault := robots[robot].fault:
            if not (fault.cause and fault.remedy) or ("internal error" in fault.cause) != (kind == "raises"):
                monitor.add_violation("the fault is misreported", str(fault))
            if any(other.state == "ENABLED" for other in robots.values()):
                monitor.add_violation("another robot stayed ENABLED after the fault", fault.cause)

    def _check_round(self, injection):
        if self._stylus_watch:
            records = self._stylus_watch.read()
            force_n = np.linalg.norm(records["command"]["force_n"], axis=1)
            max_force_n = np.where(records["powered"], self._rig.stylus.max_force_n * (1 + 1e-9), 0.0)
            if (force_n > max_force_n).any():
                self.monitors["arm"].add_violation("stylus force", f"{force_n.max():.2f} N")
        for monitor in self.monitors.values():
            monitor.check_samples()
            self.violations += [(injection, *violation, list(self.log)) for violation in monitor.violations]
            monitor.violations.clear()
