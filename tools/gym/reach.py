"""The environment `Steadyhand/ContinuumReach-v0`. docs/learning.md describes its spaces and reward."""

import contextlib
import math
import numbers
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args

import gymnasium
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...configs.continuum import Continuum
from ...configs.errors import InputError
from ...configs.rig import Rig, load_rig_with_overrides
from ...daemon.api.robots import RobotHandle
from ...daemon.loop.step import JP
from ...daemon.virtual import VirtualLab
from ...hal.mounting import fix_base_at_start_pose
from ...models.kernel import Array
from .actions import StreamActions
from .simulation import ActionType, ContinuumSimulation
from .snapshot import Snapshot, UnsupportedStateError
from .workspace import compute_joint_ranges, sample_joints

type Observation = NDArray[np.float32]

_GOAL_FRACTION = 0.8  # of the joints' ranges
# As fractions of the robot's length.
_SUCCESS_FRACTION = 0.01
_REACHING_REWARD_FRACTION = 0.05
_TRACKING_REWARD_FRACTION = 0.001


class EnvironmentState(NamedTuple):
    """The result of `save_state`. It is valid only in the environment that made it."""

    simulation: ContinuumSimulation
    snapshot: Snapshot
    step_count: int | None


class ContinuumReachEnv(gymnasium.Env[Observation, ArrayLike], gymnasium.utils.EzPickle):
    """Bring a continuum robot's tip to a goal, and keep it there."""

    def __init__(
        self,
        rig: str | Path | Rig = "sim-continuum",
        settings: Mapping[str, Any] | None = None,
        robot: str | None = None,
        action_type: ActionType = "joints",
        control_rate_hz: float | None = None,
        episode_s: float = 4.0,
        render_mode: None = None,
    ) -> None:
        """`settings` overrides rig keys. `control_rate_hz` defaults to the loop's rate, and must divide it."""
        gymnasium.utils.EzPickle.__init__(self, rig, settings, robot, action_type, control_rate_hz, episode_s)
        if render_mode is not None:
            raise InputError(f"render_mode is {render_mode!r}, but this environment does not render")
        self.rig, config = _load_rig(rig, settings or {}, robot, action_type)
        self._name = config.name
        self._action_type = action_type
        if control_rate_hz is not None:
            _check_positive("control_rate_hz", control_rate_hz)
        self._period_ns = round(1e9 / config.rate_hz) * config.count_ticks(control_rate_hz, "control_rate_hz")
        self.dt = self._period_ns / 1e9
        """The duration of a step, in s."""
        _check_positive("episode_s", episode_s)
        self._max_step_count = math.ceil(episode_s / self.dt - 1e-9)
        self._step_count: int | None = None
        """None until a `reset` has succeeded."""
        length_m = sum(segment.backbone.length_m for segment in config.resolve_segments())
        self._success_m = _SUCCESS_FRACTION * length_m
        reward_fraction = _TRACKING_REWARD_FRACTION if action_type == "feedback" else _REACHING_REWARD_FRACTION
        self._reward_scale_m = reward_fraction * length_m
        self._joint_centres, self._joint_half_ranges = compute_joint_ranges(fix_base_at_start_pose(self.rig, config))

        self._simulation = simulation = ContinuumSimulation(self.rig, self._name, action_type, 0)
        self._start_snapshot: Snapshot | None = None
        with contextlib.suppress(UnsupportedStateError):  # `reset` then builds the lab again
            self._start_snapshot = simulation.take_snapshot()
        self.action_centres = simulation.actions.centres
        self.action_half_ranges = simulation.actions.half_ranges
        """An action stands for `action_centres + action_half_ranges * action`, in SI units."""
        self.action_space = gymnasium.spaces.Box(-1.0, 1.0, self.action_centres.shape, np.float32)
        self.observation_space = gymnasium.spaces.Box(-simulation.observation_bounds, simulation.observation_bounds)

    @property
    def lab(self) -> VirtualLab:
        return self._simulation.lab

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """`options` may have `start_joints` and `goal_m`."""
        super().reset(seed=seed)
        vectors = _parse_options(options or {}, {"start_joints": len(self._joint_centres), "goal_m": 3})
        self._step_count = None
        simulation = self._restart_simulation(int(self.np_random.integers(2**63)))
        if "start_joints" in vectors:
            simulation.move_to_start(vectors["start_joints"])
        goal_joints = None
        if "goal_m" not in vectors:
            goal_joints = sample_joints(self.np_random, self._joint_centres, _GOAL_FRACTION * self._joint_half_ranges)
        simulation.goal_m[:] = vectors["goal_m"] if goal_joints is None else simulation.compute_tip_m(goal_joints)
        info: dict[str, Any] = {"goal_m": simulation.goal_m.copy()}
        if self._action_type == "feedback":
            info["move_duration_s"] = simulation.start_reference(goal_joints)
        simulation.begin_episode()
        self._step_count = 0
        observation, info["distance_m"] = simulation.read_observation()
        return observation, info

    def _restart_simulation(self, seed: int) -> ContinuumSimulation:
        if self._start_snapshot:
            self._start_snapshot.restore()
            for index, bit_generator in enumerate(self._start_snapshot.bit_generators):
                bit_generator.state = type(bit_generator)([seed, index]).state
        else:
            self.close()
            self._simulation = ContinuumSimulation(self.rig, self._name, self._action_type, seed)
        return self._simulation

    def step(self, action: ArrayLike) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if self._step_count is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        simulation = self._simulation
        is_finite = simulation.run_ticks(action, self._period_ns)
        observation, distance_m = simulation.read_observation()
        self._step_count += 1
        is_truncated = self._step_count >= self._max_step_count
        info = {"distance_m": distance_m, "is_success": distance_m < self._success_m, "is_action_finite": is_finite}
        if simulation.has_ended():
            return (
                observation,
                0.0,
                True,
                is_truncated,
                info | {"is_success": False, "cause": simulation.describe_end()},
            )
        return observation, 1.0 / (1.0 + distance_m / self._reward_scale_m), False, is_truncated, info

    def close(self) -> None:
        self._simulation.lab.close()

    def save_state(self) -> EnvironmentState:
        """Return the state of every plant, driver, loop and source of noise. `np_random` is not part of it."""
        return EnvironmentState(self._simulation, self._simulation.take_snapshot(), self._step_count)

    def restore_state(self, state: EnvironmentState) -> None:
        """Continue from `state`, which may be restored any number of times."""
        if not (isinstance(state, EnvironmentState) and state.simulation is self._simulation):
            raise InputError("restore_state takes a result of this environment's save_state")
        state.snapshot.restore()
        self._step_count = state.step_count

    def read_observation(self, robot: RobotHandle, goal_m: ArrayLike) -> Observation:
        """Return the observation of `robot` in a running daemon, through its client."""
        self._get_stream_actions()
        state = robot.measured_js()
        tip_m = robot.measured_cp().position
        joints = state.position.copy()
        rates = state.velocity.copy()
        bends = slice(len(joints) // 2 * 2)
        planes_rad, bends_rad = state.position[bends].reshape(-1, 2).T
        plane_rates, bend_rates = state.velocity[bends].reshape(-1, 2).T
        joints[bends] = (bends_rad * np.exp(1j * planes_rad)).view(np.float64)
        rates[bends] = ((bend_rates + 1j * bends_rad * plane_rates) * np.exp(1j * planes_rad)).view(np.float64)
        return np.concatenate([joints, rates, tip_m, np.subtract(goal_m, tip_m), state.effort], dtype=np.float32)

    def send_action(self, robot: RobotHandle, action: ArrayLike) -> None:
        """Send `action` to `robot` in a running daemon. Without another within 0.1 s, the robot brakes."""
        actions = self._get_stream_actions()
        values = actions.convert_action(_parse_vector("action", action, len(self.action_centres)))
        (robot.servo_jp if actions.space == JP else robot.servo_jf)(values)

    def _get_stream_actions(self) -> StreamActions:
        if not isinstance(actions := self._simulation.actions, StreamActions):
            raise InputError('a policy of action_type "feedback" runs in the loop, as a plug-in or an ONNX file')
        return actions


def _load_rig(
    source: str | Path | Rig, settings: Mapping[str, Any], robot_name: str | None, action_type: str
) -> tuple[Rig, Continuum]:
    if action_type not in (action_types := get_args(ActionType.__value__)):
        raise InputError(f"action_type is {action_type!r}; choose from {', '.join(action_types)}")
    if isinstance(source, Rig):
        rig = source.copy_with_settings(settings) if settings else source
    else:
        rig = load_rig_with_overrides(source, settings, f"{source} with settings")
    config = rig.select_device(Continuum, robot_name, "robot")
    if config is None:
        raise InputError(f"the rig {rig.name} has no continuum robot")
    if action_type != "joints" and config.motors.mode == "position":
        raise InputError(f'{config.name}: motors in position mode take only action_type "joints"')
    if action_type == "feedback":  # the policy replaces the rig's controller
        rig = rig.copy_with_settings({f"{config.name}.control.controller": "sdre", f"{config.name}.plugin": None})
    return rig, rig.find_devices(Continuum)[config.name]


def _check_positive(name: str, value: Any) -> None:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
        raise InputError(f"{name} must be a finite number above 0, not {value!r}")


def _parse_options(options: Mapping[str, Any], sizes: Mapping[str, int]) -> dict[str, Array]:
    if unknown_names := options.keys() - sizes.keys():
        raise InputError(f"reset has no option {min(map(repr, unknown_names))}; choose from {', '.join(sizes)}")
    return {name: _parse_vector(name, value, sizes[name]) for name, value in options.items()}


def _parse_vector(name: str, value: Any, size: int) -> Array:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        vector = np.array(value, np.float64)
        if vector.shape == (size,) and np.isfinite(vector).all():
            return vector
    raise InputError(f"{name} must be {size} finite numbers, not {value!r:.200}")
