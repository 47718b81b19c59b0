"""`steadyhand calibrate tendons`."""

from pathlib import Path
from typing import Any, Literal

import click
import numpy as np
from numpy.typing import NDArray

from ...configs.continuum import Continuum, TendonCalibration
from ...configs.errors import InputError
from ...configs.files import check_writable
from ...daemon.api.client import Client
from ...daemon.api.errors import Refused
from ...daemon.kinds.continuum.jog import JOG_SPEED_M_S, MAX_TRAVEL_M
from ...hal.mounting import fix_base_at_flange_pose
from ...hal.tendon_rig import build_continuum_model, compute_metres_per_count
from ...models.continuum.identification import IdentifiedParameters, choose_sweep_directions, identify_parameters
from ...models.kernel import Array
from ..daemon_rig import fetch_rig, require_device
from ..options import PATH, device_option, endpoint_option, json_option, print_json
from ..progress import ProgressCallback, ignore_progress, show_progress
from .readiness import require_idle_status

# from one side to the other
_SWEEP_RAD = 0.2
_SWEEP_S = 3.0
# each sweep's initial transient is discarded, and the rest is averaged in windows
_TRANSIENT_S = 0.5
_AVERAGING_WINDOW_S = 0.1
_MIN_MOTION_M = 0.0003
_STALL_WINDOW_S = 0.7
_MAX_SWEEP_COUNT = 4
_MAX_LEAD_M = 0.01
_STRAIGHT_TOLERANCE_RAD = 0.1
_PRELOAD_FRACTION = 0.55  # of the force limit, which leaves margin to bend in either direction


@click.command(epilog="Example: steadyhand calibrate tendons --output tendons.toml")
@click.option("--output", type=PATH, help="The calibration file.  [default: tendons.toml, or NAME-tendons.toml]")
@click.option("--slack-mm", type=click.IntRange(1, 50), default=10, help="The maximum slack of a tendon.")
@click.option(
    "--stage-direction",
    type=click.Choice([1, -1]),
    help="The sign of the counts that advance an insertion stage.  [default: the current calibration's, or 1]",
)
@device_option
@click.option("--yes", is_flag=True, help="Move the robot without asking.")
@endpoint_option
@json_option
def command(
    output: Path | None,
    slack_mm: int,
    stage_direction: Literal[-1, 1] | None,
    device_name: str | None,
    yes: bool,
    endpoint: str | None,
    as_json: bool,
) -> None:
    """Wind in a running daemon's slack tendons, and find their zeros and directions, stiffness and friction.

    An insertion stage stays where it is, and that position becomes its zero: move it there first, with `jog`.
    """
    with Client(endpoint) as client:
        config = get_idle_robot_config(client, device_name)
        output = output or Path("tendons.toml" if config.name == config.kind else f"{config.name}-tendons.toml")
        check_writable(output)
        if stage_direction and not config.insertion:
            raise InputError(f"--stage-direction: {config.name} has no insertion stage")
        if not yes:
            if config.insertion:
                click.confirm("The stage's position will become its zero. Is it there?", abort=True, err=True)
            question = (
                f"The spools will turn at {JOG_SPEED_M_S * 1e3:g} mm/s, and {config.name} may bend 45° any way. Go on?"
            )
            click.confirm(question, abort=True, err=True)
        with show_progress("Calibrating") as report_progress:
            calibration = calibrate_tendons(client, config, slack_mm / 1e3, report_progress, stage_direction)
        calibration.save(output)
        client.tune({f"{config.name}.calibration": output})
    if as_json:
        print_json({**calibration.model_dump(), "output": output})
        return
    click.echo(f"Directions  {list(calibration.directions)}\nZero counts {list(calibration.zero_counts)}")
    if calibration.stiffness_nm is None:
        click.echo("Position mode measures neither stiffness nor friction. Check by eye that the robot is straight.")
    else:
        stiffness_ratio = calibration.stiffness_nm / build_continuum_model(config).bending_stiffness_nm
        click.echo(f"Stiffness   {calibration.stiffness_nm:.4g} N·m/rad, {stiffness_ratio:.0%} of the rig's")
        click.echo(f"Friction    {calibration.friction_nm:.4f} N·m at each spool")
    click.echo(f"Wrote {output}, and the daemon now uses it. To keep it, name it as {config.name}.calibration.")


def get_idle_robot_config(client: Client, device_name: str | None = None) -> Continuum:
    config = require_device(fetch_rig(client), Continuum, device_name)
    require_idle_status(client, config.name)
    return config


def calibrate_tendons(
    client: Client,
    config: Continuum,
    slack_m: float,
    report_progress: ProgressCallback = ignore_progress,
    stage_direction: Literal[-1, 1] | None = None,
) -> TendonCalibration:
    """Return the measured calibration. The robot ends straight and DISABLED."""
    client.robot(config.name).enable(calibrating=True)
    try:
        if config.mounted_on:
            config = _fix_base_at_present_pose(client, config, config.mounted_on)
        spools = _SpoolCalibrator(client, config)
        robot = build_continuum_model(config)
        report_progress(0.0, "finding which way each spool winds in")
        spools.wind_in_slack(slack_m)
        parameters = None
        if config.motors.mode == "position":
            report_progress(0.4, "finding straight")
            spools.find_straight_by_stalls()
        else:
            parameters = spools.find_straight_by_sweeps(report_progress)
    finally:
        client.robot(config.name).disable()

    # A zero is where the tendon is just taut, so subtract the stretch under the preload.
    zero_m = spools.straight_m - _PRELOAD_FRACTION * spools.force_limit_n * np.array(robot.stretch_m_n)
    directions = spools.directions.tolist()
    zero_counts = np.rint(zero_m * spools.directions / compute_metres_per_count(config)).astype(int).tolist()
    if config.insertion:
        directions.append(stage_direction or int(spools.first_record["command"]["direction"][robot.tendons]))
        zero_counts.append(int(spools.first_record["reading"]["counts"][robot.tendons]))
    return TendonCalibration(
        device=client.status().loops[config.name].device or "",
        directions=tuple(directions),
        zero_counts=tuple(zero_counts),
        stiffness_nm=float(f"{parameters.stiffness_nm:.4g}") if parameters else None,
        friction_nm=round(parameters.friction_nm, 5) if parameters else None,
        delay_s=round(max(1 / config.rate_hz, 2 * spools.reading_age_s), 5),
    )


def _fix_base_at_present_pose(client: Client, config: Continuum, arm_name: str) -> Continuum:
    """Gravity's direction is needed. The arm stays still, since whoever commands `config` owns that arm too."""
    require_idle_status(client, arm_name)
    pose = client[arm_name].measured_cp()
    world_from_flange = np.eye(4)
    world_from_flange[:3, :3] = pose.rotation  # its position does not matter here
    return fix_base_at_flange_pose(config, world_from_flange)


class _SpoolCalibrator:
    """Lengths are positive for winding in, according to the current estimate in `directions`."""

    def __init__(self, client: Client, config: Continuum) -> None:
        self._client = client
        self._name = config.name
        self._robot = build_continuum_model(config)
        self._metres_per_count = compute_metres_per_count(config)
        self._rate_hz = config.rate_hz
        client.sleep(0.1)
        detail = client.status().loops[config.name].detail
        self.force_limit_n = detail["pull_n"]
        self.lead_m = detail["lead_m"]
        self.first_record = client.newest(config.name).copy()
        self._daemon_directions = self.first_record["command"]["direction"][: config.tendon_count].astype(int)
        segments = self._robot.segments
        self._segment_indices = np.repeat(range(len(segments)), [segment.tendons for segment in segments])
        self.directions = self._daemon_directions.copy()
        self.straight_m = self.read_wound_lengths()
        self.reading_age_s = 0.0
        """The age of a reading when its tick begins. The command delay is assumed to be equal."""

    def read_wound_lengths(self, records: Any = None) -> Array:
        records = self._client.newest(self._name) if records is None else records
        return records["reading"]["counts"][..., : self._robot.tendons] * self.directions * self._metres_per_count

    def move_spools(self, change_m: Array, duration_s: float | None = None) -> NDArray[Any]:
        """Move the spools by `change_m`, and return the loop's records of the move. A stall is not an error."""
        watch = self._client.watch(self._name)
        records = []
        angles = change_m * self.directions * self._daemon_directions / self._robot.spool_radius_m
        goal = self._client.robot(self._name).move_jr([*angles, *[0.0] * bool(self._robot.stage)], duration_s)
        try:
            while not goal.wait(1.0):
                records.append(watch.read())
        except Refused:
            # Only a stall ends a jog without a stop, a fault or a disconnection, each of which releases the robot.
            if not self._client.status().robots[self._name].owned:
                raise
        move_records = np.concatenate([*records, watch.read()])
        self.reading_age_s = float(np.median(move_records["now_ns"] - move_records["reading"]["stamp_ns"])) * 1e-9
        return move_records[move_records["busy"] > 0]

    def _move_and_detect_turning(self, change_m: Array) -> NDArray[np.bool_]:
        """Move the spools by `change_m`, and return a mask of those that had not stalled by the end."""
        wound_m = self.read_wound_lengths(self.move_spools(change_m)[-round(_STALL_WINDOW_S * self._rate_hz) :])
        return (wound_m[-1] - wound_m[0]) * np.sign(change_m) > _MIN_MOTION_M

    def wind_in_slack(self, slack_m: float) -> None:
        """Tension the segments from the base outward, so that taut tendons hold those before the one that moves."""
        if self._robot.distal_segments and self.lead_m > _MAX_LEAD_M:
            raise InputError(
                f"{self._name}.motors.inertia_kg_m2 is too low to position the spools of several segments: they would "
                f"deflect by {self.lead_m * 1e3:.0f} mm at the force limit. Give the inertia after the gearbox"
            )
        for index, segment in enumerate(self._robot.segments):
            search_m = slack_m + (1.5 + 0.5 * index) * segment.tendon_radius_m + self.lead_m
            self._wind_in_segment(self._segment_indices == index, min(search_m, 0.45 * MAX_TRAVEL_M))
        self.move_spools((_PRELOAD_FRACTION - 1) * self.lead_m * np.ones(self._robot.tendons))

    def _wind_in_segment(self, spools: NDArray[np.bool_], search_m: float) -> None:
        """Wind in by `search_m`. A spool stalls once its tendon is taut; one that turns freely is reversed."""
        if (free := self._move_and_detect_turning(np.where(spools, search_m, 0.0))).any():
            self.directions[free] *= -1
            if (loose := self._move_and_detect_turning(np.where(free, 2 * search_m, 0.0))).any():
                raise InputError(
                    f"spool {_format_spool_numbers(loose)} turned freely both ways: its tendon is broken, "
                    "or has more slack than --slack-mm allows"
                )
        # A spool that cannot turn at all stalls too.
        if (stuck := spools & ~self._move_and_detect_turning(np.where(spools, -2 * self.lead_m - 0.002, 0.0))).any():
            raise InputError(
                f"spool {_format_spool_numbers(stuck)} does not turn: check its motor, "
                f"or raise {self._name}.motors.friction_nm, which sets its force limit"
            )
        self.move_spools((2 * self.lead_m + 0.005) * spools)

    def find_straight_by_stalls(self) -> None:
        """Find the straight pose without force readings: each tendon alone, at the force limit, bends it equally."""
        self.straight_m = self.read_wound_lengths()
        radii_m = np.array([segment.tendon_radius_m for segment in self._robot.segments])[self._segment_indices]
        for index, segment in enumerate(self._robot.segments):
            spools = np.flatnonzero(self._segment_indices == index)
            released_m = self.straight_m - 2 * radii_m * (self._segment_indices >= index)
            travels_m = np.zeros(self._robot.tendons)
            for spool in (spools[-1], *spools):  # so that each stall is approached from the previous one
                goal_m = released_m.copy()
                goal_m[spool] += 4 * radii_m[spool]
                self.move_spools(goal_m - self.read_wound_lengths())
                travels_m[spool] = self.read_wound_lengths()[spool] - self.straight_m[spool]
            # Solve for the bend from the taut pose to straight, and the common length from straight to each stall.
            coefficients = np.column_stack([segment.moment_arms_m.T, np.ones(len(spools))])
            self.straight_m[spools] += np.linalg.lstsq(coefficients, travels_m[spools])[0][:2] @ segment.moment_arms_m
        self._move_to_straight()

    def find_straight_by_sweeps(self, report_progress: ProgressCallback) -> IdentifiedParameters:
        """Sweep and move to the estimated straight pose, until stiffness error has a negligible effect."""
        for attempt in range(_MAX_SWEEP_COUNT):
            report_progress(
                0.4 + 0.6 * attempt / _MAX_SWEEP_COUNT, "measuring stiffness and friction, and finding straight"
            )
            zero_m = self.read_wound_lengths()
            parameters = self._sweep_and_identify(zero_m)
            self.straight_m = zero_m - parameters.origin @ self._robot.moment_arms_m
            self._move_to_straight()
            if np.linalg.norm(parameters.origin) < _STRAIGHT_TOLERANCE_RAD:
                return parameters
        raise InputError(
            f"the straight pose did not converge in {_MAX_SWEEP_COUNT} sweeps: check for a snag or a slipping tendon"
        )

    def _move_to_straight(self) -> None:
        for _ in range(2):  # the servos deflect under load
            self.move_spools(self.straight_m - self.read_wound_lengths())

    def _sweep_and_identify(self, zero_m: Array) -> IdentifiedParameters:
        rows = []
        window_length = max(2, round(_AVERAGING_WINDOW_S * self._rate_hz))
        for direction in choose_sweep_directions(self._robot):
            for sweep_fraction in (0.5, -1.0, 1.0, -0.5):
                change_m = 2 * sweep_fraction * _SWEEP_RAD * direction @ self._robot.moment_arms_m
                records = self.move_spools(change_m, abs(sweep_fraction) * _SWEEP_S)[
                    round(_TRANSIENT_S * self._rate_hz) :
                ]
                for window_start in range(0, len(records) - window_length + 1, window_length):
                    window = records[window_start : window_start + window_length]
                    wound_m = self.read_wound_lengths(window) - zero_m
                    speed_m_s = change_m / (abs(sweep_fraction) * _SWEEP_S)
                    pull_n = window["reading"]["sent_n"][:, : len(zero_m)] * self.directions * self._daemon_directions
                    if ((wound_m[-1] - wound_m[0]) / speed_m_s > 0.3 * _AVERAGING_WINDOW_S).all():
                        rows.append((wound_m.mean(axis=0), speed_m_s, pull_n.mean(axis=0)))
        return identify_parameters(self._robot, *np.reshape(rows, (-1, 3, len(zero_m))).swapaxes(0, 1))


def _format_spool_numbers(spools: NDArray[np.bool_]) -> str:
    return ", ".join(str(spool + 1) for spool in np.flatnonzero(spools))
