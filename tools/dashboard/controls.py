"""Runs one page's commands for one robot, in order, on a daemon connection and a thread of their own."""

import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...configs.errors import InputError
from ...configs.kinds import load_kind
from ...daemon.api.client import Client
from ...daemon.api.errors import Refused, SteadyhandError
from ...daemon.kinds.display import MotionControls
from ...models.tracks.reader import parse_track
from .actions import Command, HandAction, MotionAction, OperateAction
from .daemon_rig import validate_daemon_rig

MAX_QUEUE_WAIT_S = 5.0
_MAX_RETURN_M = 0.025  # a robot is farther than this from a play's origin only if something else has moved it


class RobotControls:
    def __init__(self, client: Client, robot_name: str) -> None:
        self._client = client
        self._robot = client.robot(robot_name)
        self._executor = ThreadPoolExecutor(1)
        self._generation = 0
        """Incremented to cancel every command that was submitted before."""
        self._cancel_reason = ""
        self._latest_hand: HandAction | None = None
        self.is_gripped = False
        self._rig_table: dict[str, Any] | None = None
        self._declared_controls = MotionControls()
        self._play_origin: tuple[NDArray[np.float64], NDArray[np.float64]] | None = None
        """The robot's joint angles in rad and tip position in m, at the start of the last track."""

    def submit_command(self, command: Command, file_data: bytes = b"") -> Future[list[str]]:
        """The future's result is the notes for the user."""
        deadline_s = time.monotonic() + MAX_QUEUE_WAIT_S
        return self._executor.submit(self._run_queued_command, command, file_data, self._generation, deadline_s)

    def submit_hand(self, hand: HandAction) -> Future[None]:
        self._latest_hand = hand
        return self._executor.submit(self._move_hand, hand, self._generation)

    def cancel_commands(self, reason: str) -> None:
        self._cancel_reason = reason
        self._generation += 1

    def clear_play_origin(self) -> None:
        self._play_origin = None

    def open_clutch(self, client: Client) -> None:
        """Release the simulated stylus through another `client`, after `close`."""
        if move_hand := self._declared_controls.move_hand:
            move_hand(client, (0, 0, 0), False)

    def close(self, reason: str) -> None:
        """Cancel every command, and disconnect, so that the daemon halts the robot if this page holds it."""
        self.cancel_commands(reason)
        self._client.close()

    def _check_not_cancelled(self, generation: int) -> None:
        if generation != self._generation:
            raise Refused(f"a command for {self._robot.name} was cancelled: {self._cancel_reason}")

    def _run_queued_command(self, command: Command, file_data: bytes, generation: int, deadline_s: float) -> list[str]:
        self._check_not_cancelled(generation)
        if time.monotonic() > deadline_s:
            raise Refused(f"a command for {self._robot.name} was dropped after {MAX_QUEUE_WAIT_S:g} s in the queue")
        try:
            return self._run_command(command, file_data, generation)
        except SteadyhandError:
            self._check_not_cancelled(generation)
            # The cause may be another client's stop, and no command submitted before a stop may start after it.
            self.cancel_commands("the command before it failed")
            raise

    def _update_declared_controls(self) -> None:
        """Rebuild `_declared_controls` if the rig has changed, as after a restart of the daemon."""
        if (table := self._client.rig()) == self._rig_table:
            return
        rig = validate_daemon_rig(table)
        if not (config := rig.get_devices().get(self._robot.name)):
            raise Refused(f"this rig has no device {self._robot.name!r}; it has {', '.join(rig.get_devices())}")
        self._declared_controls = load_kind(config.kind).make_display(rig, config).build_controls()
        self._rig_table = table

    def _run_command(self, command: Command, file_data: bytes, generation: int) -> list[str]:
        if isinstance(command, OperateAction):
            getattr(self._robot, command.verb)()
            return []
        self._update_declared_controls()
        self._check_not_cancelled(generation)
        if isinstance(command, MotionAction):
            return self._start_motion(command.label, generation)
        return self._play_file(PurePath(command.name).name, file_data, command.unit, generation)

    def _start_motion(self, label: str, generation: int) -> list[str]:
        rows = (self._declared_controls.motions, *self._declared_controls.jog_rows)
        buttons = {button.label: button for row in rows for button in row}
        if not (button := buttons.get(label)):
            raise Refused(f"{self._robot.name} has no motion {label!r}; it has {', '.join(buttons) or 'none'}")
        if button.plays_track:
            self._return_to_play_origin(generation)
        else:
            self.clear_play_origin()
        return button.start_motion(self._client).notes

    def _return_to_play_origin(self, generation: int) -> None:
        """A track plays relative to the robot's pose, so plays that are cut off would otherwise add up to a drift."""
        position_m = self._robot.setpoint_cp().position
        if (origin := self._play_origin) and np.linalg.norm(position_m - origin[1]) < _MAX_RETURN_M:
            self._robot.move_jp(origin[0]).wait()
        else:
            self._play_origin = self._robot.setpoint_js().position, position_m
        self._check_not_cancelled(generation)

    def _play_file(self, name: str, data: bytes, unit: str | None, generation: int) -> list[str]:
        if not data:
            raise Refused(f"{name}: the file is empty")
        with tempfile.TemporaryDirectory(prefix="steadyhand-") as directory:
            path = Path(directory, name)
            try:
                path.write_bytes(data)
                if self._play_origin:
                    parse_track(data, name, unit=unit)  # an unreadable file must not cause the move to the origin
            except InputError as error:
                raise Refused(str(error)) from None
            except (OSError, ValueError) as error:
                raise Refused(f"{name}: {getattr(error, 'strerror', error)}") from None
            if self._declared_controls.plays_tracks:
                self._return_to_play_origin(generation)
            self._check_not_cancelled(generation)
            return self._robot.play(path, unit=unit).notes

    def _move_hand(self, hand: HandAction, generation: int) -> None:
        """Only the latest pose matters. Opening the clutch moves nothing, so it is never cancelled."""
        if self._rig_table is None:
            self._update_declared_controls()
        if not (move_hand := self._declared_controls.move_hand):
            raise Refused(f"no simulated stylus steers {self._robot.name}")
        is_clutch_change = hand.gripped != self.is_gripped
        if (hand is self._latest_hand or is_clutch_change) and (generation == self._generation or not hand.gripped):
            move_hand(self._client, hand.position, hand.gripped)
            self.is_gripped = hand.gripped
