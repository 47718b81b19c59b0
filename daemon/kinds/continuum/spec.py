"""The continuum loop's `LoopSpec`, which selects the step and the record that the rig needs."""

import dataclasses
import functools

from ....configs.camera import Camera
from ....configs.continuum import Continuum
from ....configs.markers import find_markers, is_marker_carrier
from ....configs.mounting import find_carrier, find_stylus
from ....configs.rig import Rig
from ....configs.sensor import SensorConfig
from ....hal.mounting import fix_base_at_start_pose
from ....hal.tendon_truth import build_continuum_truth_dtype
from ...ipc.subscriptions import Subscription
from ...loop.spec import LoopSpec
from .following import FollowingRecord
from .following_step import FollowingStep
from .mounted import MountedRecord
from .mounted_step import MountedStep
from .paths import plan_trajectory
from .record import build_record_dtype
from .requests import ContinuumRequests
from .status import FOLLOWING_STATUS_QUERY, MOUNTED_STATUS_QUERY, STATUS_QUERY
from .step import ContinuumStep


def make_loop_spec(rig: Rig, config: Continuum) -> LoopSpec:
    spec = _make_basic_spec(rig, config)
    stylus = find_stylus(rig, config)
    if not (stylus or config.mounted_on or "tissue" in find_markers(rig)):
        return spec
    spec = dataclasses.replace(
        spec,
        record_dtype=build_record_dtype(config, FollowingRecord),
        make_step=lambda: FollowingStep(rig, config),
        published_topics=(*spec.published_topics, *(["guide"] if stylus and not config.mounted_on else [])),
        subscriptions=(
            *spec.subscriptions,
            Subscription("servo", rig.select_device(Camera)),
            Subscription("operator", stylus),
        ),
        status_query=FOLLOWING_STATUS_QUERY,
        tunable_keys=(*spec.tunable_keys, f"{config.name}.follow"),
    )
    arm = find_carrier(rig, config)
    if arm is None:
        return spec
    return dataclasses.replace(
        spec,
        record_dtype=build_record_dtype(config, MountedRecord),
        make_step=lambda: MountedStep(rig, config),
        status_query=MOUNTED_STATUS_QUERY,
        published_topics=(*spec.published_topics, "centring", "backbone"),
        subscriptions=(*spec.subscriptions, Subscription("flange", arm), Subscription("tool_limits", arm)),
    )


def _make_basic_spec(rig: Rig, config: Continuum) -> LoopSpec:
    sensors = (
        one
        for one in rig.find_devices(SensorConfig).values()
        if one.attached_to == config.name and "pose" in one.measures
    )
    sensor = next(sensors, None)
    camera = rig.select_device(Camera) if is_marker_carrier(rig, config) and not sensor else None
    config = fix_base_at_start_pose(rig, config)
    requests = ContinuumRequests(config)
    return LoopSpec(
        build_record_dtype(config),
        lambda: ContinuumStep(config),
        stale_timeout_s=max(0.05, 5 / config.rate_hz),
        published_topics=("tip_expected_m",) if rig.select_device(Camera) else (),
        subscriptions=(Subscription("tip_marker", camera), Subscription("tip_pose", sensor, "pose")),
        truth_dtype=build_continuum_truth_dtype(config),
        status_query=STATUS_QUERY,
        queries=requests.build_queries(),
        check_setpoint=requests.check_stream,
        plan_trajectory=functools.partial(plan_trajectory, config),
        tunable_keys=(f"{config.name}.control", f"{config.name}.tip_mass_kg"),
        calibration_keys=(f"{config.name}.calibration", f"{config.name}.shape_calibration"),
    )
