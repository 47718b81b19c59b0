"""Two clients that send random commands, and record in the monitors which motion was requested."""

import collections
import functools
import math
from dataclasses import dataclass, field

import numpy as np
from campaign.invariants import ArmMonitor, ContinuumMonitor, Interval, close_intervals

from steadyhand import Refused
from steadyhand.daemon.api.robots import Goal
from steadyhand.daemon.virtual import VirtualLab

POWERED_STATES = ("ENABLED", "PAUSED")
POLL_INTERVAL_S = 0.04
ENABLE_REACTION_S = 0.15
"""A relaxing robot must have stopped this long after `enable` was called."""
UNREACHABLE_M = {"arm": [0.65, 0.4, 0.6], "tissue": [0.36, 0.39, 0.59]}
"""Inside each workspace, and beyond each arm's reach."""


class SchedulingLab(VirtualLab):
    """Runs callbacks at given times, even during another client's blocking call."""

    def __init__(self, rig, seed):
        self.scheduled = []
        super().__init__(rig, seed)

    def schedule(self, delay_s, callback):
        self.scheduled.append((self.clock.now_ns() + round(delay_s * 1e9), callback))
        self.scheduled.sort(key=lambda entry: entry[0])

    def run_until_poll(self, end_ns=2**62):
        if not self.scheduled or self.scheduled[0][0] > end_ns:
            return super().run_until_poll(end_ns)
        if not super().run_until_poll(self.scheduled[0][0]):
            self.scheduled.pop(0)[1]()
        return True


@dataclass
class RobotExpectation:
    """The clients' expected state of one robot."""

    owner: object = None
    target: object = None
    """The joint goal that a relative move adds to, or None if it is unknown to the clients."""
    goals: list = field(default_factory=list)
    """Each unfinished goal, with its interval and its target."""
    change_count: int = 0
    """The count of requests and stops, to detect one that arrived during a call."""
    needs_resume: bool = False


class RandomClients:
    def __init__(self, lab, random):
        self.lab = lab
        self.random = random
        self.observer = lab.client()
        self.clients = [lab.client(), lab.client()]
        self.robots = list(lab.supervisor.robots)
        self.monitors = {
            name: (ContinuumMonitor if name == "continuum" else ArmMonitor)(lab, name) for name in self.robots
        }
        self.expectations = {name: RobotExpectation() for name in self.robots}
        self.counts = collections.Counter()
        self.log = []
        self._is_racing = False
        self._collect_samples()

    @property
    def now_s(self):
        return self.lab.clock.now_ns() * 1e-9

    def choose_random(self, choices):
        return choices[self.random.integers(len(choices))]

    def get_state(self, robot):
        return self.lab.supervisor.robots[robot].state

    def add_log(self, text):
        self.log.append(f"{self.now_s:.3f} {text}")

    def run(self, duration_s):
        step_count = math.ceil(duration_s / POLL_INTERVAL_S)
        for _ in range(step_count):
            self.lab.run(duration_s / step_count)
            self.poll_goals()

    def _collect_samples(self):
        """Runs on a timer, since one call can block for longer than a ring retains its samples."""
        for monitor in self.monitors.values():
            monitor.collect_samples()
        self.lab.schedule(2.0, self._collect_samples)

    def poll_goals(self):
        for robot, expectation in self.expectations.items():
            monitor = self.monitors[robot]
            for entry in tuple(expectation.goals):
                goal, interval, target = entry
                try:
                    if not goal.wait(0):
                        continue
                    self.counts["goals reached"] += 1
                    error_rad = 0.0 if target is None else monitor.compute_goal_error_rad(target)
                    if error_rad > monitor.GOAL_TOLERANCE_RAD and monitor.can_check_goal(self.now_s):
                        monitor.add_violation("false success", f"{error_rad:.4f} rad off at {self.now_s:.3f} s")
                except Refused:
                    if expectation.target is target:
                        expectation.target = None
                close_intervals([interval], self.now_s + monitor.braking_s)
                expectation.goals = [other for other in expectation.goals if other is not entry]
            if self.get_state(robot) != "ENABLED":
                self.end_commands(robot)
            if robot == "continuum":
                monitor.attach_plant()

    def end_commands(self, robot):
        """Record that no client commands `robot` from now on."""
        monitor = self.monitors[robot]
        expectation = self.expectations[robot]
        close_intervals(monitor.commanded, self.now_s + monitor.braking_s)
        expectation.owner = None
        expectation.target = None
        expectation.change_count += 1

    def send_verb(self, client, robot, verb):
        """Return whether `verb` was accepted."""
        self.poll_goals()
        self.add_log(f"{robot} {verb}, in {self.get_state(robot)}")
        monitor = self.monitors[robot]
        expectation = self.expectations[robot]
        called_s = self.now_s
        if verb in ("stop", "pause") and expectation.goals and expectation.owner not in (None, client):
            expectation.needs_resume = not self._is_racing
        if verb in ("stop", "pause", "disable"):
            self.end_commands(robot)
        if verb == "disable" and robot == "continuum":
            monitor.relaxing.append(Interval(called_s))
        if verb in ("disable", "resume") or self.get_state(robot) != "PAUSED":
            expectation.needs_resume = False
        try:
            getattr(getattr(client, robot), verb)()
        except Refused as error:
            self._count_rejection(error)
            return False
        if verb == "enable":
            earlier_intervals = [interval for interval in monitor.relaxing if interval.start_s <= called_s]
            close_intervals(
                earlier_intervals if self.get_state(robot) in POWERED_STATES else [], called_s + ENABLE_REACTION_S
            )
            if expectation.needs_resume and self.get_state(robot) == "ENABLED":
                monitor.add_violation("enable cleared another client's stop", f"at {called_s:.3f} s")
        return True

    def replace_client(self, client):
        """Close `client` and connect another, as when a script is killed and a new one starts."""
        self.add_log("a client disconnects")
        client.close()
        self.clients[self.clients.index(client)] = self.lab.client()
        for robot, expectation in self.expectations.items():
            if expectation.owner is client:
                self.end_commands(robot)

    def send_random_command(self, client, robot):
        kind = self.choose_random(["motion"] * 6 + ["verb"] * 3 + ["disconnect"])
        if kind == "motion":
            self.send_random_motion(client, robot)
        elif kind == "verb":
            self.send_verb(
                client, robot, self.choose_random(["enable", "enable", "resume", "stop", "pause", "disable"])
            )
        elif not self._is_racing:
            self.replace_client(client)

    def run_race(self, first_action, second_action, delay_s):
        """Call `first_action` with one client, and `second_action` with the other `delay_s` later, even mid-call."""
        first_client, second_client = self.clients if self.random.random() < 0.5 else self.clients[::-1]
        self._is_racing = True
        self.lab.schedule(delay_s, lambda: second_action(second_client))
        first_action(first_client)
        self.lab.run(delay_s)
        self._is_racing = False
        self.counts["races"] += 1

    def send_random_motion(self, client, robot):
        kinds = ["move"] * 3 + ["relative"] * 2 + ["stream"] * 2 + ["path"] * 2 + ["special"]
        self.send_motion(client, robot, self.choose_random(kinds))

    def send_motion(self, client, robot, kind):
        self.poll_goals()
        handle = getattr(client, robot)
        target = self._choose_target(robot)
        if kind == "move":
            self.send_request(client, robot, handle.move_jp, target, target=target)
        elif kind == "relative":
            self._move_relative(client, robot)
        elif kind == "stream":
            self._stream_setpoints(client, robot, self.choose_random([handle.servo_jp, handle.interpolate_jp]), target)
        elif kind == "path" and robot == "continuum":
            end = [target[0] + 1, 0.4, *target[2:]]
            play = functools.update_wrapper(functools.partial(handle.play, space="jp"), handle.play)
            self.send_request(client, robot, play, [[0, *target], [1.5, *end]], target=end)
        elif kind == "path":
            self.send_request(
                client, robot, *((handle.follow,) if robot == "arm" else (handle.play, self._make_track()))
            )
        elif robot == "continuum":
            tensions_n = self.random.uniform(0, 6, 3) + handle.measured_js().effort[:3].min()
            self._stream_setpoints(client, robot, handle.servo_jf, tensions_n)
        else:
            self._stream_unreachable(handle, robot)

    def send_request(self, client, robot, method, *arguments, target=None, expiry_s=math.inf):
        """Return whether the request was accepted. Motion is allowed from the moment of the call."""
        monitor = self.monitors[robot]
        expectation = self.expectations[robot]
        self.add_log(f"{robot} {method.__name__} {np.round(arguments[0], 3).tolist()[:6] if arguments else ''}")
        is_allowed = self.get_state(robot) == "ENABLED" and expectation.owner in (None, client)
        earlier_intervals = list(monitor.commanded)
        interval = Interval(self.now_s, self.now_s + expiry_s + monitor.braking_s)
        monitor.commanded.append(interval)
        change_count = expectation.change_count
        try:
            goal = method(*arguments)
        except Refused as error:
            interval.end_s = -math.inf
            self._count_rejection(error)
            return False
        self.counts["requests accepted"] += 1
        if not (is_allowed or self._is_racing):
            monitor.add_violation("accepted a request that it should refuse", f"at {self.now_s:.3f} s")
        if expectation.change_count == change_count:
            close_intervals(earlier_intervals, self.now_s)
            expectation.owner = client
            expectation.target = None if method.__name__ == "play" else target
        expectation.change_count += 1
        if isinstance(goal, Goal):
            expectation.goals.append((goal, interval, target))
        return True

    def _choose_target(self, robot):
        if robot == "continuum":
            return np.array(
                [self.random.uniform(-4, 4), self.choose_random([0, 0.5, 1, 1.6, 1.8]) * self.random.random() ** 0.3]
            )
        spread_rad = self.choose_random([0.03, 0.1, 0.2, 0.6])
        return self.monitors[robot].config.start_rad + self.random.normal(0, spread_rad, 6)

    def _choose_change(self, robot):
        return self.random.normal(0, 0.2, 2) if robot == "continuum" else self.random.normal(0, 0.03, 6)

    def _move_relative(self, client, robot):
        handle = getattr(client, robot)
        for _ in range(self.random.integers(1, 4)):
            previous = self.expectations[robot].target
            change = self._choose_change(robot)
            target = None if previous is None else previous + change
            if not self.send_request(client, robot, handle.move_jr, change, target=target) or self._is_racing:
                return
            self.run(self.random.uniform(0.01, 0.2))

    def _stream_setpoints(self, client, robot, method, values):
        if robot == "continuum":
            expiry_s = 0.5 if method.__name__ == "interpolate_jp" else 0.1
        else:
            expiry_s = 2 * self.monitors[robot].config.stream_timeout_s
        for _ in range(1 if self._is_racing else self.random.integers(1, 12)):
            if not self.send_request(client, robot, method, values, expiry_s=expiry_s):
                return
            self.lab.run(0 if self._is_racing else 0.03)

    def _stream_unreachable(self, handle, robot):
        """An unreachable setpoint allows no motion. That can be checked only on a robot with no owner."""
        if self.expectations[robot].owner is None and not self._is_racing:
            self.add_log(f"{robot} unreachable servo_cp")
            try:
                for _ in range(10):
                    handle.servo_cp(UNREACHABLE_M[robot])
                    self.lab.run(0.03)
                handle.stop()
                handle.resume()
            except Refused as error:
                self._count_rejection(error)

    def _make_track(self):
        time_s = np.arange(0, 2, 0.04)
        return np.column_stack([time_s, np.outer(1 - np.cos(math.tau * time_s), self.random.uniform(-0.004, 0.004, 3))])

    def _count_rejection(self, error):
        assert "internal error" not in str(error) or "ZeroDivisionError" in str(error)
        self.add_log(f"refused: {error}")
        self.counts["requests refused"] += 1
