"""A client's handles on robots and their goals, with CRTK's verbs. All values are SI."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import messages as m
from .errors import Refused
from .session import ClientSession, read_attachment

_WAIT_SLICE_S = 0.1  # between slices, other threads can use the connection


class JointState(NamedTuple):
    """For the continuum robot, position is (q1, q2) and effort is the tendon tensions."""

    stamp_s: float
    position: NDArray[np.float64]
    velocity: NDArray[np.float64]
    effort: NDArray[np.float64]


class Pose(NamedTuple):
    """In the world frame for an arm, and in the base frame for the continuum robot."""

    stamp_s: float
    position: NDArray[np.float64]
    rotation: NDArray[np.float64]


class Wrench(NamedTuple):
    """In N and N·m, in the sensor's frame."""

    stamp_s: float
    force: NDArray[np.float64]
    torque: NDArray[np.float64]


class Goal:
    """A motion in progress. It ends early if its robot leaves ENABLED, or if its client disconnects."""

    def __init__(self, session: ClientSession, reply: m.GoalReply) -> None:
        self._session = session
        self._goal_id = reply.goal
        self.duration_s = reply.duration_s
        """For a trajectory, its duration."""
        self.notes = reply.notes
        """What was assumed about a file, or changed to fit the robot."""

    def wait(self, timeout_s: float = math.inf) -> bool:
        """Return True once the goal is reached, or False after `timeout_s`. Raises `Refused` if it ended early.

        Any exception that interrupts it, such as `KeyboardInterrupt`, cancels the goal.
        """
        try:
            while True:
                slice_s = max(0.0, min(timeout_s, _WAIT_SLICE_S))
                if self._session.send_request(m.WaitRequest(goal=self._goal_id, timeout_s=slice_s), bool):
                    return True
                timeout_s -= slice_s
                if timeout_s <= 1e-9:
                    return False
        except BaseException as interrupt:
            self._session.cancel_after_interrupt(interrupt, m.CancelRequest(goal=self._goal_id))
            raise

    def cancel(self) -> None:
        """Brake, if this goal is still in progress. The robot stays ENABLED, and a newer goal is unaffected."""
        self._session.send_request(m.CancelRequest(goal=self._goal_id))


class StateCommands:
    """The commands that change the state of one robot, or of every robot if `name` is None."""

    def __init__(self, session: ClientSession, name: str | None) -> None:
        self._session = session
        self._robot_name = name

    def enable(self, calibrating: bool = False) -> None:
        """Power on and hold position. `calibrating` confirms slow, bounded moves of an uncalibrated device."""
        self._session.send_request(m.OperateRequest(verb="enable", robot=self._robot_name, calibrating=calibrating))

    def pause(self) -> None:
        self._send_verb("pause")

    def resume(self) -> None:
        """Accept motion commands again. Cancelled goals do not restart."""
        self._send_verb("resume")

    def disable(self) -> None:
        self._send_verb("disable")

    def stop(self) -> None:
        """Brake immediately and pause, whichever client owns the robot. Safe to call from any thread."""
        self._send_verb("stop")

    def _send_verb(self, verb: m.Verb) -> None:
        self._session.send_request(m.OperateRequest(verb=verb, robot=self._robot_name))


class DeviceHandle:
    def __init__(self, session: ClientSession, name: str) -> None:
        self._session = session
        self.name = name

    def _query_pose(self, quantity: Any) -> Pose:
        pose = self._session.send_request(m.QueryRequest(robot=self.name, what=quantity), m.PoseReply)
        return Pose(pose.stamp_s, np.array(pose.position), np.array(pose.rotation))


class SensorHandle(DeviceHandle):
    def measured_cp(self) -> Pose:
        """Return the pose in the world frame, or raise `Refused` while it is lost. `rotation` is NaN if unmeasured."""
        return self._query_pose("measured_cp")

    def measured_cf(self) -> Wrench:
        """Return the force and torque, less the bias and the tool's weight."""
        return self._request_wrench(m.QueryRequest(robot=self.name, what="measured_cf"))

    def zero(self, *, confirm: bool = False) -> Wrench:
        """Measure and return the bias. Refused if the tool may be in contact; `confirm` says that you see it is not."""
        return self._request_wrench(m.ZeroRequest(sensor=self.name, confirm=confirm))

    def _request_wrench(self, request: m.Request) -> Wrench:
        wrench = self._session.send_request(request, m.WrenchReply)
        return Wrench(wrench.stamp_s, np.array(wrench.force), np.array(wrench.torque))


class StylusHandle(DeviceHandle):
    def hand(self, position: Any, rotation_vector: Any = (0, 0, 0), buttons: int = 0) -> None:
        """Set the pose and buttons of this stylus, if it is simulated."""
        self._session.send_request(
            m.HandRequest(position=position, rotation_vector=rotation_vector, buttons=int(buttons), stylus=self.name)
        )


class RobotHandle(DeviceHandle, StateCommands):
    def __init__(self, session: ClientSession, name: str) -> None:
        DeviceHandle.__init__(self, session, name)
        StateCommands.__init__(self, session, name)

    def move_jp(self, position: ArrayLike, duration_s: float | None = None) -> Goal:
        """Move to the joint angles `position`, taking at least `duration_s`."""
        return self._submit_move("jp", position, duration_s)

    def move_jr(self, change: ArrayLike, duration_s: float | None = None) -> Goal:
        return self._submit_move("jr", change, duration_s)

    def move_cp(self, position: ArrayLike, duration_s: float | None = None) -> Goal:
        """Move the tip to x, y, z, in the frame of `measured_cp`. For an arm, a rotation vector may follow."""
        return self._submit_move("cp", position, duration_s)

    def move_cr(self, change: ArrayLike, duration_s: float | None = None) -> Goal:
        return self._submit_move("cr", change, duration_s)

    def interpolate_jp(self, position: ArrayLike) -> None:
        """Send one setpoint of a low-rate stream, which the loop smooths."""
        self._send_setpoint("interpolate", "jp", position)

    def interpolate_cp(self, position: ArrayLike) -> None:
        self._send_setpoint("interpolate", "cp", position)

    def servo_jp(self, position: ArrayLike) -> None:
        """Send one setpoint of a stream whose rate is near the loop's."""
        self._send_setpoint("servo", "jp", position)

    def servo_cp(self, position: ArrayLike) -> None:
        self._send_setpoint("servo", "cp", position)

    def servo_jf(self, tensions_n: ArrayLike) -> NDArray[np.float64]:
        """Return the current tensions. They slew to `tensions_n`, so that the robot stays within its speed limit."""
        request = m.StreamRequest(robot=self.name, level="servo", space="jf", values=_convert_to_list(tensions_n))
        return np.array(self._session.send_request(request, list[float]))

    def play(
        self,
        path: str | Path | ArrayLike | None = None,
        *,
        space: Literal["jp", "cp"] | None = None,
        rate_hz: float | None = None,
        unit: str | None = None,
        duration_s: float | None = None,
        seed: int = 0,
        marker: str | int | None = None,
        columns: str | Sequence[str | int] | None = None,
    ) -> Goal:
        """Play a file, or an array in SI units whose first column is time unless `rate_hz` is given.

        If `path` is None, the tissue plays a heartbeat generated from `seed`. `marker` and `columns` select from a
        file as `--marker` and `--columns` do.
        """
        if columns is not None:
            columns = columns.split(",") if isinstance(columns, str) else list(columns)
        name = ""
        data = b""
        if isinstance(path, str | Path):
            name = Path(path).name
            data = read_attachment(path)
        elif path is not None:
            rows = _convert_to_array(path, 2)
            buffer = io.BytesIO()
            np.save(buffer, rows)
            data = buffer.getvalue()
            column_count = len(columns) if columns else rows.shape[1]
            unit = unit or ("rad" if column_count - (rate_hz is None) == 2 else "m")
            name = f"the array (in {unit})"
        request = m.PlayRequest(
            robot=self.name,
            name=name,
            space=space,
            rate_hz=rate_hz,
            unit=unit,
            duration_s=duration_s,
            seed=int(seed),
            marker=None if marker is None else str(marker),
            columns=list(map(str, columns)) if columns else None,
        )
        return self._submit_goal(request, data)

    def measured_js(self) -> JointState:
        return self._query_joint_state("measured_js")

    def setpoint_js(self) -> JointState:
        return self._query_joint_state("setpoint_js")

    def measured_cp(self) -> Pose:
        return self._query_pose("measured_cp")

    def setpoint_cp(self) -> Pose:
        return self._query_pose("setpoint_cp")

    def service(self, action: str, *, confirm: bool = False) -> None:
        """Run the driver's maintenance `action` while DISABLED, such as `release`, which lets the Gluon fall."""
        self._session.send_request(m.ServiceRequest(robot=self.name, action=action, confirm=confirm))

    def _submit_move(self, space: Any, goal: ArrayLike, duration_s: float | None) -> Goal:
        request = m.MoveRequest(robot=self.name, space=space, goal=_convert_to_list(goal), duration_s=duration_s)
        return self._submit_goal(request)

    def _submit_goal(self, request: m.MoveRequest | m.PlayRequest | m.FollowRequest, attachment: bytes = b"") -> Goal:
        try:
            return Goal(self._session, self._session.send_request(request, m.GoalReply, attachment))
        except BaseException as interrupt:
            if request.id:  # the transport sets it just before sending
                self._session.cancel_after_interrupt(interrupt, m.CancelRequest(request=request.id))
            raise

    def _send_setpoint(self, level: Any, space: Any, values: ArrayLike) -> None:
        self._session.send_request(
            m.StreamRequest(robot=self.name, level=level, space=space, values=_convert_to_list(values))
        )

    def _query_joint_state(self, quantity: Any) -> JointState:
        state = self._session.send_request(m.QueryRequest(robot=self.name, what=quantity), m.JointStateReply)
        return JointState(state.stamp_s, np.array(state.position), np.array(state.velocity), np.array(state.effort))


class FollowingHandle(RobotHandle):
    def follow(
        self, predictor: str | Path | None = None, *, compensate: bool = True, keep_learned: bool = False
    ) -> Goal:
        """Move with the tissue and the stylus until stopped. A mounted continuum robot engages its arm too.

        `predictor` is a built-in name or an ONNX file, and defaults to the rig's. It is reset now and at each `trial`
        during this goal, unless `keep_learned` is set.
        """
        return self._submit_follow(predictor, compensate=compensate, keep_learned=keep_learned)

    def _submit_follow(self, predictor: str | Path | None, **options: Any) -> Goal:
        name = None if predictor is None else str(predictor)
        data = b""
        if name and name.lower().endswith(".onnx"):
            name, data = Path(name).name, read_attachment(name)
        return self._submit_goal(m.FollowRequest(robot=self.name, predictor=name, **options), data)


class ArmHandle(FollowingHandle):
    """An arm that carries a continuum robot follows alone, while that robot holds its joints."""

    def follow(
        self,
        predictor: str | Path | None = None,
        *,
        compensate: bool = True,
        keep_learned: bool = False,
        contact: bool = False,
    ) -> Goal:
        """Move with the tissue and the stylus until stopped. With `contact`, the stylus may touch the tissue.

        `predictor` is a built-in name or an ONNX file, and defaults to the rig's. It is reset now and at each `trial`
        during this goal, unless `keep_learned` is set.
        """
        return self._submit_follow(predictor, compensate=compensate, keep_learned=keep_learned, contact=contact)

    def hold_force(self, force_n: float, predictor: str | Path | None = None, *, keep_learned: bool = False) -> Goal:
        """Follow the tissue, approach it along the tool's axis, and press with `force_n` until stopped.

        The goal's `wait` returns once the force is reached, and raises if contact has ended. Its `cancel` withdraws
        the tool. Call this again to change the force.
        """
        force_n = float(_convert_to_array([force_n], 1)[0])
        return self._submit_follow(predictor, keep_learned=keep_learned, contact=True, force_n=force_n)


def _convert_to_list(values: ArrayLike) -> list[float]:
    """A list is returned unchanged, since the daemon validates it. That saves a NumPy conversion per setpoint."""
    return values if isinstance(values, list) else _convert_to_array(values, 1).tolist()


def _convert_to_array(values: ArrayLike, dimension_count: int) -> NDArray[np.float64]:
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise Refused(f"expected numbers: {error}") from None
    if array.ndim != dimension_count:
        raise Refused(f"expected {'a list' if dimension_count == 1 else 'rows'} of numbers, not shape {array.shape}")
    return array
