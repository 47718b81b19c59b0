"""Controller design: derives Q, R and the filter gains from a bandwidth and a delay."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...configs.errors import InputError
from ..kernel import Array
from .riccati import CostWeights
from .robot import STAGE_M_PER_RAD, Robot
from .stability import (
    LinearLaw,
    PlanarModel,
    StateSpace,
    build_planar_models,
    build_plant,
    build_stage_model,
    compute_first_mode_rad_s,
    compute_poles,
)

_BANDWIDTH_HZ = 12.0
_STAGE_BANDWIDTH_HZ = 25.0  # a stage must be stiff against its own stiction
_PRETENSION_N = 0.5
_DAMPING_RATIO = 0.8
_FILTER_RATIO = 5.0  # of the velocity filter's corner to the bandwidth
_OBSERVER_RATIO = 0.26
_LOW_FRACTION = 0.2
_MIN_MARGIN_FRACTION = 0.4  # so that a heavy tool that is fitted is still controlled well
_COUNT_TENSION_FRACTION = 0.2  # of the tension range: the maximum change in tension that one encoder count may cause
_MAX_QUANTISATION_RATIO = 1.5  # to the bandwidth at that limit. Beyond it, quantisation noise saturates the motors
_MODEL_ERRORS = (0.75, 1.25)
_DELAY_MARGIN = 1.2
_MIN_DAMPING_RATIO = 0.005  # assumed for every backbone, even if `backbone.damping_nms` is lower
_SEARCH_FACTORS = tuple(0.9**step for step in range(45))

_ROD_ERRORS = (0.7, 1.3)
_ROD_DAMPING_RATIO = 0.01  # of the first mode. Damping is proportional to stiffness, so higher modes have more
_ROD_ELEMENT_COUNTS = (10, 7, 5, 5)  # for each segment, by the segment count
# Where the higher modes limit the gain, a slower filter attenuates them, and a faster observer makes up for the gain.
_ROD_RATIOS = tuple(itertools.product((4.0, 3.0, 2.0, 1.3), (0.35, 0.5, 0.8)))  # (filter, observer)
_MIN_CLOSED_LOOP_DAMPING_RATIO = 0.04  # of the poles below the filter's corner
_FAST_OBSERVER_FACTORS = (4.0, 3.0, 2.0, 1.5)
_FAST_OBSERVER_MARGIN = 1.5
_BUCKLING_MARGIN = 0.4  # of the elastic plus the gravitational stiffness
_MAX_ROD_LOW_RATIO = 0.7  # of the holding gain fraction to the maximum


@dataclass(frozen=True, eq=False)
class ControllerTuning:
    """The scalars describe the first mode. The cost weights apply to the coordinates of `mode_shapes`."""

    weights: CostWeights
    bandwidth_hz: float
    rate_hz: float
    filter_rad_s: float
    min_filter_rad_s: float
    observer_rad_s: float
    resonance_rad_s: float
    damping_rad_s: float
    """The derivative gain over the inertia."""
    pretensions_n: tuple[float, ...]
    """Of each segment."""
    max_tension_n: float
    mode_shapes: Array
    """Maps the segments' bends to the modes of the straight robot, which are scaled to have equal inertias."""
    mode_stiffness_nm: Array
    """Of each mode, including gravity."""
    max_fraction: float = 1.0
    """The fraction of the bandwidth that stays stable on a real rod, without the tip mass, and with a tick of delay."""
    low_fraction: float = _LOW_FRACTION
    """The fraction of the bandwidth for holding still."""
    has_margin: bool = True
    """False for a tip mass so large that `max_fraction` is stable only with it fitted."""
    is_rod_limited: bool = False
    """Whether the rod's higher modes limit the gain. The observer then also estimates each segment's stiffness."""
    stage: ControllerTuning | None = None
    """The insertion stage's own design."""

    @property
    def pretension_n(self) -> float:
        return min(self.pretensions_n)

    @property
    def link_tunings(self) -> list[ControllerTuning]:
        return [self] * len(self.mode_shapes) + ([self.stage] if self.stage else [])

    @property
    def stiffness_nm(self) -> float:
        return float(self.mode_stiffness_nm[0])

    @property
    def proportional_gain_nm(self) -> float:
        return math.sqrt(self.weights.q_bend / self.weights.r)


@functools.lru_cache(maxsize=32)
def design_controller(
    robot: Robot,
    *,
    rate_hz: float = 1000.0,
    delay_s: float = 0.001,
    bandwidth_hz: float | None = None,
    weights: CostWeights | None = None,
    counts_per_turn: int = 4096,
    pretensions_n: tuple[float, ...] | None = None,
    max_tension_n: float = 20.0,
    device_name: str = "continuum",
) -> ControllerTuning:
    """Without `bandwidth_hz` or `weights`, use the highest bandwidth up to 12 Hz that delay, encoders and rod allow.

    Raises `InputError`, which names `device_name`, for gains that could be unstable.
    """
    count_m = math.tau / counts_per_turn * robot.spool_radius_m
    settings = _Settings(rate_hz, delay_s, pretensions_n or (_PRETENSION_N,) * robot.segment_count, max_tension_n)
    designer = _Designer(_build_nominal_models(robot), settings)
    quantisation_limit_hz = min(
        designer.compute_quantisation_limit_hz(count_m, link, segment.tendons / 2 * segment.tendon_radius_m**2)
        for link, segment in enumerate(robot.segments)
    )
    requested_weights = weights or (designer.compute_weights(bandwidth_hz) if bandwidth_hz else None)
    requested = designer.build_tuning(requested_weights) if requested_weights else None
    start_hz = min(requested.bandwidth_hz, 100.0) if requested else min(_BANDWIDTH_HZ, quantisation_limit_hz)
    tuning = requested if requested and designer.is_robust(requested) else designer.find_robust_tuning(start_hz)
    timing = f"at {rate_hz:g} Hz with {delay_s * 1e3:g} ms of delay"
    if tuning is None:
        raise InputError(
            f"{device_name}: no gains stabilise this robot {timing} (straight, its stiffness with gravity is "
            f"{designer.mode_stiffness_nm[0]:.3g} N·m/rad and it resonates at "
            f"{designer.resonance_rad_s / math.tau:.3g} Hz). Check its dimensions, masses and damping, raise rate_hz "
            "or reduce the delay"
        )
    if requested and tuning is not requested:
        raise InputError(
            f"{device_name}.control.{'weights' if weights else 'bandwidth_hz'}: "
            f"gains for {requested.bandwidth_hz:.3g} Hz could be unstable {timing}; "
            f"bandwidth_hz = {math.floor(tuning.bandwidth_hz * 10) / 10:g} is stable"
        )
    tuning = designer.add_margins(tuning, robot, quantisation_limit_hz)
    if not requested or robot.link_count > 1:
        tuning = designer.limit_for_rod(tuning, robot)
    if robot.link_count > 1:
        tuning = designer.absorb_fraction(tuning)
    return replace(tuning, stage=_design_stage(robot, settings, count_m, device_name)) if robot.stage else tuning


def find_fastest_observer_rad_s(robot: Robot, tuning: ControllerTuning, delay_s: float) -> float:
    """Return the highest bandwidth of the segments' disturbance observer that leaves a real rod well within stability.

    It suits continuous motion. At rest it would hunt against stiction.
    """
    settings = _Settings(tuning.rate_hz, delay_s, tuning.pretensions_n, tuning.max_tension_n)
    designer = _Designer(_build_nominal_models(robot), settings)
    plants = _build_rod_plants(robot, _ROD_ERRORS)
    for factor in _FAST_OBSERVER_FACTORS:
        candidate = replace(tuning, observer_rad_s=_FAST_OBSERVER_MARGIN * factor * tuning.observer_rad_s)
        if designer.is_stable_on_rod(candidate, plants):
            return factor * tuning.observer_rad_s
    return tuning.observer_rad_s


@dataclass(frozen=True)
class _Settings:
    rate_hz: float
    delay_s: float
    pretensions_n: tuple[float, ...]
    max_tension_n: float


def _build_nominal_models(robot: Robot) -> list[PlanarModel]:
    first_mode_rad_s = compute_first_mode_rad_s(build_planar_models(robot, 1)[0])
    return build_planar_models(robot, 1, 2 * _MIN_DAMPING_RATIO / first_mode_rad_s)


def _build_nominal_plants(models: list[PlanarModel]) -> list[list[StateSpace]]:
    errors = list(itertools.product(_MODEL_ERRORS, repeat=2))
    return [
        [build_plant(model.apply_errors(mass, stiffness, stiffness, 1.0), model) for mass, stiffness in errors]
        for model in models
    ]


def _build_bare_plants(robot: Robot) -> list[list[StateSpace]]:
    """Return the nominal plants without the tip mass, which may not be fitted."""
    return _build_nominal_plants(_build_nominal_models(replace(robot, tip_mass_kg=0.0)))


def _build_rod_plants(robot: Robot, factors: tuple[float, ...]) -> list[list[StateSpace]]:
    element_count = _ROD_ELEMENT_COUNTS[robot.segment_count - 1]
    bare_model = build_planar_models(replace(robot, tip_mass_kg=0.0), element_count)[0]
    models = build_planar_models(robot, element_count, 2 * _ROD_DAMPING_RATIO / compute_first_mode_rad_s(bare_model))
    errors = [(mass, mass, stiffness, math.sqrt(mass * stiffness)) for mass in factors for stiffness in factors[::-1]]
    return [[build_plant(model.apply_errors(*error), model) for error in errors] for model in models]


def _design_stage(robot: Robot, settings: _Settings, count_m: float, device_name: str) -> ControllerTuning:
    designer = _Designer([build_stage_model(robot)], settings)
    quantisation_limit_hz = designer.compute_quantisation_limit_hz(count_m, 0, STAGE_M_PER_RAD**2)
    if tuning := designer.find_robust_tuning(min(_STAGE_BANDWIDTH_HZ, quantisation_limit_hz)):
        return replace(tuning, min_filter_rad_s=tuning.filter_rad_s)
    raise InputError(
        f"{device_name}.insertion: no gains stabilise this stage. Check its mass, raise rate_hz or reduce the delay"
    )


class _Designer:
    """Builds and checks tunings for `models`: the controller's model in each principal plane."""

    def __init__(self, models: list[PlanarModel], settings: _Settings) -> None:
        self._models = models
        self._settings = settings
        self._plants = _build_nominal_plants(models)
        # Holding the command and differencing the encoders each add half a tick.
        self._lag_s = settings.delay_s + 1 / settings.rate_hz
        # The discrete velocity filter leads its continuous model by the half tick that differencing lags.
        self._rod_lag_s = max(settings.delay_s, 1 / settings.rate_hz) + 0.5 / settings.rate_hz
        self._inertias = np.mean([model.inertia for model in models], axis=0)
        self._inertia = float(self._inertias[0, 0])
        root = np.linalg.cholesky(self._inertias / self._inertia)
        self.mode_stiffness_nm, modes = np.linalg.eigh(
            np.linalg.solve(root, np.linalg.solve(root, models[0].stiffness).T)
        )
        self._mode_shapes = modes.T @ root.T
        first_mode = np.linalg.inv(self._mode_shapes)[:, 0]
        self._gravity_nm = max(0.0, float(-first_mode @ models[0].gravity_stiffness @ first_mode))
        self.resonance_rad_s = math.sqrt(max(self.mode_stiffness_nm[0], 0.0) / self._inertia)

    def compute_quantisation_limit_hz(self, count_m: float, link: int, leverage_m2: float) -> float:
        """Return the bandwidth at which one count of `link` changes a tension by `_COUNT_TENSION_FRACTION`."""
        decoupling = np.eye(len(self._inertias)) - np.eye(len(self._inertias), k=1)
        inertia = (decoupling @ self._inertias @ decoupling.T)[link, link]
        tension_per_count_n = inertia * (1 + 2 * _DAMPING_RATIO * _FILTER_RATIO) * count_m / leverage_m2
        tension_range_n = self._settings.max_tension_n - max(self._settings.pretensions_n)
        return math.sqrt(_COUNT_TENSION_FRACTION * tension_range_n / tension_per_count_n) / math.tau

    def compute_weights(self, frequency_hz: float) -> CostWeights:
        kp = self._inertia * (math.tau * frequency_hz) ** 2
        # Four digits, so that a network made for these weights matches them on every machine.
        return CostWeights(
            1.0, float(f"{(4 * _DAMPING_RATIO**2 - 2) / (math.tau * frequency_hz) ** 2:.4g}"), float(f"{kp**-2:.4g}")
        )

    def build_tuning(self, weights: CostWeights) -> ControllerTuning:
        kp = math.sqrt(weights.q_bend / weights.r)
        bandwidth_rad_s = math.sqrt(kp / self._inertia)
        return ControllerTuning(
            weights=weights,
            bandwidth_hz=bandwidth_rad_s / math.tau,
            rate_hz=self._settings.rate_hz,
            filter_rad_s=_FILTER_RATIO * max(bandwidth_rad_s, self.resonance_rad_s),
            min_filter_rad_s=_FILTER_RATIO * self.resonance_rad_s,
            observer_rad_s=_OBSERVER_RATIO * bandwidth_rad_s,
            resonance_rad_s=self.resonance_rad_s,
            damping_rad_s=math.sqrt(weights.q_rate / weights.r + 2 * kp * self._inertia) / self._inertia,
            pretensions_n=self._settings.pretensions_n,
            max_tension_n=self._settings.max_tension_n,
            mode_shapes=self._mode_shapes,
            mode_stiffness_nm=self.mode_stiffness_nm,
        )

    def find_robust_tuning(self, frequency_hz: float) -> ControllerTuning | None:
        tunings = (self.build_tuning(self.compute_weights(frequency_hz * factor)) for factor in _SEARCH_FACTORS)
        return next(filter(self.is_robust, tunings), None)

    def is_robust(self, tuning: ControllerTuning) -> bool:
        """Return whether the controller's own model is stable with ±25 % in inertia and stiffness, and extra lag."""
        return self._is_stable(tuning, 1.0, self._plants, self._lag_s)

    def is_stable_on_rod(self, tuning: ControllerTuning, plants: list[list[StateSpace]]) -> bool:
        return self._is_stable(tuning, tuning.max_fraction, plants, self._rod_lag_s)

    def add_margins(self, tuning: ControllerTuning, robot: Robot, quantisation_limit_hz: float) -> ControllerTuning:
        """Set the gain fractions. The weights are unchanged, so a network that was trained for them still matches."""
        period_s = 1 / self._settings.rate_hz
        stable_fraction: float | None = 1.0
        if robot.tip_mass_kg or self._settings.delay_s < period_s:
            plants = [fitted + bare for fitted, bare in zip(self._plants, _build_bare_plants(robot), strict=True)]
            lag_s = max(self._lag_s, 2 * period_s)
            stable_fraction = next(
                (factor for factor in _SEARCH_FACTORS if self._is_stable(tuning, factor, plants, lag_s)), None
            )
        max_fraction = max(stable_fraction or 0.0, _MIN_MARGIN_FRACTION)
        max_fraction = min(max_fraction, _MAX_QUANTISATION_RATIO * quantisation_limit_hz / tuning.bandwidth_hz)
        # Where gravity cancels most of the stiffness, the gain must still exceed the model error.
        low_fraction = max(
            _LOW_FRACTION * max_fraction, math.sqrt(0.5 * self._gravity_nm / tuning.proportional_gain_nm)
        )
        return replace(
            tuning,
            max_fraction=max_fraction,
            low_fraction=min(low_fraction, max_fraction, 0.7 * (stable_fraction or math.inf)),
            has_margin=(stable_fraction or 0.0) >= max_fraction,
        )

    def limit_for_rod(self, tuning: ControllerTuning, robot: Robot) -> ControllerTuning:
        """Lower the gain fractions until a rod with higher modes is stable with ±30 % in its mass and stiffness.

        A rod that buckles within those errors may have no such gains. It gets those that suit the rod as described.
        """
        lag_s = self._rod_lag_s
        bare_plants = _build_bare_plants(robot) if robot.tip_mass_kg else [[] for _ in self._models]

        def is_acceptable(candidate: ControllerTuning, plants: list[list[StateSpace]], damping_ratio: float) -> bool:
            """Without a margin, the low gain suits only the bare robot and the full gain only the fitted one."""
            checks = [(candidate.max_fraction, plants, damping_ratio), (candidate.low_fraction, bare_plants, 0.0)]
            if candidate.has_margin:
                checks += [(candidate.low_fraction, plants, 0.0), (candidate.max_fraction, bare_plants, 0.0)]
            return all(self._is_stable(candidate, fraction, cases, lag_s, ratio) for fraction, cases, ratio in checks)

        for factors in (_ROD_ERRORS, (0.85, 1.15), (1.0,)):
            plants = _build_rod_plants(robot, factors)
            if is_acceptable(tuning, plants, 0.0):
                return tuning
            for candidate in self._list_rod_tunings(tuning):
                if is_acceptable(candidate, plants, _MIN_CLOSED_LOOP_DAMPING_RATIO):
                    return candidate
        return tuning

    def _list_rod_tunings(self, tuning: ControllerTuning) -> Iterator[ControllerTuning]:
        """Yield candidates, from the fastest observer to the slowest."""
        bandwidth_rad_s = math.tau * tuning.bandwidth_hz
        # The gain for holding must exceed what the errors can take from the stiffness, or the rod would buckle.
        error_nm = _BUCKLING_MARGIN * (self.mode_stiffness_nm[0] + 2 * self._gravity_nm)
        min_fraction = math.sqrt(error_nm / tuning.proportional_gain_nm) if error_nm > tuning.stiffness_nm else 0.0
        choices = itertools.product(_SEARCH_FACTORS[:30], _ROD_RATIOS)
        for factor, (filter_ratio, observer_ratio) in sorted(choices, key=lambda choice: -choice[0] * choice[1][1]):
            fraction = factor * tuning.max_fraction
            low_fraction = min(tuning.low_fraction, _MAX_ROD_LOW_RATIO * fraction)
            low_fraction = max(low_fraction, min_fraction) if tuning.has_margin else low_fraction * factor
            yield replace(
                tuning,
                filter_rad_s=filter_ratio * bandwidth_rad_s,
                min_filter_rad_s=filter_ratio * max(fraction * bandwidth_rad_s, self.resonance_rad_s),
                observer_rad_s=observer_ratio * bandwidth_rad_s,
                max_fraction=fraction,
                low_fraction=min(low_fraction, fraction),
                is_rod_limited=True,
            )

    def absorb_fraction(self, tuning: ControllerTuning) -> ControllerTuning:
        """Return the same gains with a `max_fraction` of 1, so that at full gain the SDRE's feedback is unscaled."""
        fraction = tuning.max_fraction
        q_bend, q_rate, r = tuning.weights
        weights = CostWeights(q_bend, float(f"{q_rate / fraction**2:.4g}"), float(f"{r / fraction**4:.4g}"))
        return replace(
            self.build_tuning(weights),
            filter_rad_s=fraction * tuning.filter_rad_s,
            min_filter_rad_s=tuning.min_filter_rad_s,
            observer_rad_s=fraction * tuning.observer_rad_s,
            low_fraction=tuning.low_fraction / fraction,
            has_margin=tuning.has_margin,
            is_rod_limited=tuning.is_rod_limited,
        )

    def _is_stable(
        self,
        tuning: ControllerTuning,
        fraction: float,
        plants: list[list[StateSpace]],
        lag_s: float,
        min_damping_ratio: float = 0.0,
    ) -> bool:
        """`plants` has a list for each plane. `min_damping_ratio` applies to poles below the filter's corner."""
        for model, plane_plants in zip(self._models, plants, strict=True):
            law = self._build_law(tuning, fraction, model)
            for lag in (lag_s * _DELAY_MARGIN, lag_s / 2):
                for poles in compute_poles(law, plane_plants, lag):
                    magnitudes = np.abs(poles)
                    if (poles.real >= -min_damping_ratio * magnitudes * (magnitudes < law.filter_rad_s)).any():
                        return False
        return True

    def _build_law(self, tuning: ControllerTuning, fraction: float, model: PlanarModel) -> LinearLaw:
        shapes = self._mode_shapes
        inverse = np.linalg.inv(shapes)
        inertia, damping = (np.diag(inverse.T @ matrix @ inverse) for matrix in (model.inertia, model.motor_damping))
        kp = fraction**2 * tuning.proportional_gain_nm
        kd = np.sqrt(damping**2 + fraction**2 * tuning.weights.q_rate / tuning.weights.r + 2 * kp * inertia) - damping
        return LinearLaw(
            model,
            shapes.T * np.maximum(kp - self.mode_stiffness_nm, 0.0) @ shapes,
            shapes.T * kd @ shapes,
            max(fraction * tuning.filter_rad_s, tuning.min_filter_rad_s),
            fraction * tuning.observer_rad_s,
        )
