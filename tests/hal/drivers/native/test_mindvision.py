import ctypes
import re
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadyhand.hal.driver import Fault, make_driver
from steadyhand.hal.drivers.mindvision import sdk
from steadyhand.hal.drivers.mindvision.driver import FrameClock

pytestmark = pytest.mark.real_clock


@pytest.fixture
def make_camera_bench(make_native_bench):
    def make_bench(overrides=None, **emulator_options):
        settings = {f"camera.mindvision.emulator.{key}": value for key, value in emulator_options.items()}
        return make_native_bench("camera", {"camera.driver": "mindvision", **settings}, overrides)

    return make_bench


def record_exposures(bench):
    """Return a dict that collects row 500 of each rendered frame, by its true mid-exposure time."""
    row_by_exposure_ns = {}
    render = bench.emulator._scene.render_frame

    def spy(exposure_ns, elapsed_s):
        frame = render(exposure_ns, elapsed_s)
        row_by_exposure_ns[exposure_ns] = frame[500].copy()
        return frame

    bench.emulator._scene.render_frame = spy
    return row_by_exposure_ns


def find_exposure_time_ns(bench, row_by_exposure_ns):
    return next(
        exposure_ns
        for exposure_ns, row in list(row_by_exposure_ns.items())
        if np.array_equal(row, bench.driver.frame[500])
    )


@pytest.mark.parametrize(
    ("struct", "size", "offsets"),
    [
        (sdk.DeviceInfo, 260, {"product": 32, "driver": 128, "port": 192, "serial": 224, "instance": 256}),
        (sdk.FrameHead, 64, {"bytes": 4, "width": 8, "height": 12, "ticks": 28, "exposure_us": 32}),
        (sdk.Resolution, 92, {"width": 68, "height": 72}),
        (sdk.MediaType, 40, {"code": 36}),
        (
            sdk.Capability,
            344,
            {"resolutions": 16, "resolution_count": 24, "media_types": 48, "media_type_count": 56, "speed_count": 72},
        ),
    ],
)
def test_structs_match_vendor_layout(struct, size, offsets):
    assert ctypes.sizeof(struct) == size
    assert {name: getattr(struct, name).offset for name in offsets} == offsets


@given(st.integers(0, 2**32 - 1) | st.just(2**32 - 5000), st.floats(-2e-4, 2e-4), st.integers(0, 99))
def test_frame_clock_handles_wraparound_drift_and_delay(first, drift, seed):
    clock = FrameClock()
    rng = np.random.default_rng(seed)
    for frame_index in range(600):
        true_ns = 10**12 + frame_index * 40_000_000
        delay_ns = int(rng.uniform(0, 3e8)) if frame_index % 10 else 0
        ticks = (first + int(frame_index * 400 * (1 + drift))) % 2**32
        assert abs(clock.estimate_earliest_arrival_ns(ticks, true_ns + delay_ns) - true_ns) < 400_000


def test_frame_clock_resets_with_camera_clock():
    clock = FrameClock()
    clock.estimate_earliest_arrival_ns(900_000, 10**9)
    assert clock.estimate_earliest_arrival_ns(0, 2 * 10**9) == 2 * 10**9
    assert clock.estimate_earliest_arrival_ns(400, 3 * 10**9) == pytest.approx(2.04e9, abs=1e5)


@pytest.mark.processes
@pytest.mark.parametrize(
    "emulator_options",
    [
        {"first_tick": 2**32 - 4000},
        {"sets_frame_rate": False, "honours_newest": False, "optional_symbols": False, "stamp": "end"},
    ],
)
def test_frames_are_unaltered_and_stamped_at_mid_exposure_at_loop_rate(make_camera_bench, emulator_options):
    bench = make_camera_bench(**emulator_options)
    row_by_exposure_ns = record_exposures(bench)
    bench.driver.open()
    stamps_ns = []
    errors_ns = []
    for _ in range(20):
        stamps_ns.append(bench.read_next()["stamp_ns"])
        errors_ns.append(stamps_ns[-1] - find_exposure_time_ns(bench, row_by_exposure_ns))
    assert bench.driver.identity == "MindVision EMULATED-0001"
    assert bench.driver.frame.shape == (1024, 2560)
    assert min(errors_ns) > -200_000 and min(errors_ns) < 4_000_000
    assert np.mean(np.diff(stamps_ns)) > 38e6


@pytest.mark.processes
def test_slow_reader_gets_latest_frame_and_buffer_is_not_overwritten(make_camera_bench):
    bench = make_camera_bench(honours_newest=False)
    bench.driver.open()
    first = bench.read_next()
    frame_copy = bench.driver.frame.copy()
    time.sleep(0.5)
    assert np.array_equal(frame_copy, bench.driver.frame)
    assert bench.read_next()["stamp_ns"] - first["stamp_ns"] > 300e6


@pytest.mark.processes
@pytest.mark.parametrize(
    ("kind", "emulator_options", "cause"),
    [
        ("unplugged", {"unplug": "timeouts"}, "disconnected"),
        ("unplugged", {"unplug": "error"}, "disconnected"),
        ("frozen", {}, "same picture"),
        ("clock stops", {}, "clock has stopped"),
        ("backlog", {}, "ms late"),
    ],
)
def test_failure_raises_fault_and_reopen_recovers(make_camera_bench, kind, emulator_options, cause):
    bench = make_camera_bench(**emulator_options)
    bench.driver.open()
    bench.read_next()
    bench.inject_failure(kind)
    with pytest.raises(Fault, match=cause):
        bench.wait_until(lambda: False)
    last_ns = bench.reading["stamp_ns"]
    bench.driver.close()
    bench.inject_failure(None)
    bench.driver.open()
    assert bench.read_next()["stamp_ns"] > last_ns


@pytest.mark.processes
@pytest.mark.parametrize("kind", ["clock resets", "corrupt"])
def test_stamps_stay_accurate_after_transient_failure(make_camera_bench, kind):
    bench = make_camera_bench()
    row_by_exposure_ns = record_exposures(bench)
    bench.driver.open()
    bench.inject_failure(kind)
    errors_ns = [bench.read_next()["stamp_ns"] - find_exposure_time_ns(bench, row_by_exposure_ns) for _ in range(10)]
    assert min(errors_ns) > -200_000 and min(errors_ns[3:]) < 4_000_000


@pytest.mark.processes
@pytest.mark.parametrize(
    ("overrides", "emulator_options", "kind", "message"),
    [
        ({"camera.mindvision.serial": None}, {}, None, "serial is not set.*ANOTHER-CAMERA, EMULATED-0001"),
        ({"camera.mindvision.serial": "42"}, {}, None, "MindVision 42 is not connected"),
        ({"camera.mindvision.gain": 50}, {}, None, "CameraSetAnalogGainX.*out of range"),
        ({"camera.mindvision.library": "/no/libMVSDK.so"}, {}, None, "cannot load /no/libMVSDK.so"),
        ({"camera.mindvision.library": "libm.so.6"}, {}, None, "no function CameraSdkInit"),
        ({}, {}, "taken", "another program"),
        ({}, {"empty_list_is_error": True}, "unplugged", "no MindVision camera"),
        ({}, {"empty_list_is_error": False}, "unplugged", "no MindVision camera"),
    ],
)
def test_open_failure_reports_cause(make_camera_bench, overrides, emulator_options, kind, message):
    bench = make_camera_bench(overrides, **emulator_options)
    bench.inject_failure(kind)
    with pytest.raises(Fault) as exception_info:
        bench.driver.open()
    assert re.search(message, f"{exception_info.value.cause} {exception_info.value.remedy}")


@pytest.mark.processes
def test_second_open_fails_without_affecting_first(make_camera_bench):
    bench = make_camera_bench()
    bench.driver.open()
    with pytest.raises(Fault, match="already open"):
        make_driver(bench.setup).open()
    assert bench.read_next()["index"] < bench.read_next()["index"]
