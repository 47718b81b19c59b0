import queue
import time

import cv2
import numpy as np
import pytest

from steadyhand.configs.rig import load_rig
from steadyhand.hal.camera import READING
from steadyhand.hal.driver import Fault, Setup, make_driver
from steadyhand.hal.records import allocate_record

pytestmark = pytest.mark.processes


@pytest.fixture
def make_open_driver():
    drivers = []

    def open_driver(source, rate_hz=50, **keys):
        settings = {f"camera.opencv.{key}": value for key, value in {"source": source and str(source), **keys}.items()}
        rig = load_rig("sim-teleop").copy_with_settings(
            {"camera.driver": "opencv", "camera.rate_hz": rate_hz, **settings}
        )
        drivers.append(driver := make_driver(Setup(rig, "camera", {})))
        driver.open()
        return driver

    yield open_driver
    for driver in drivers:
        driver.close()


def read_frames(driver):
    """Yield each new frame's stamp and top-left grey level."""
    reading = allocate_record(READING)[0]
    last_ns = 0
    deadline_s = time.monotonic() + 10
    while time.monotonic() < deadline_s:
        driver.read(time.monotonic_ns(), reading)
        if reading["stamp_ns"] != last_ns:
            yield (last_ns := int(reading["stamp_ns"])), int(driver.frame[0, 0])
        time.sleep(0.001)
    pytest.fail("still reading frames after 10 s")


def write_video(path, frame_count=10, size=(64, 32), rate_hz=50):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"FFV1"), rate_hz, size)
    for frame_index in range(frame_count):
        writer.write(np.full((size[1], size[0], 3), 5 * frame_index, np.uint8))
    writer.release()
    return path


def test_file_plays_in_order_at_file_rate_and_faults_at_end(make_open_driver, tmp_path):
    samples = []
    with pytest.raises(Fault, match="ended after 10 frames"):
        samples.extend(read_frames(make_open_driver(write_video(tmp_path / "bench 1%d é.avi"))))
    stamps_ns, levels = np.array(samples).T
    assert levels[-1] == 45 and (np.diff(levels) > 0).all()
    assert (np.diff(stamps_ns) >= np.diff(levels) / 5 * 20e6).all()


def test_faster_file_is_decimated_to_loop_rate(make_open_driver, tmp_path):
    stream = read_frames(make_open_driver(write_video(tmp_path / "fast.avi", 50, rate_hz=100), rate_hz=25, repeat=True))
    stamps_ns = [next(stream)[0] for _ in range(16)]
    assert np.mean(np.diff(stamps_ns)) > 38e6


@pytest.mark.parametrize(
    ("name", "message"),
    [("missing.avi", "does not exist"), ("text.avi", "returns no frames"), (".", "neither"), (None, "is not set")],
)
def test_invalid_source_raises_fault(make_open_driver, tmp_path, name, message):
    (tmp_path / "text.avi").write_text("not a video")
    with pytest.raises(Fault, match=message):
        make_open_driver(name and tmp_path / name)


class FakeUvc:
    """Follows the documentation of OpenCV's V4L2 backend: old frames are queued, and settings may be ignored."""

    def __init__(self, sizes=((128, 32),), stamps=True):
        self.sizes = sizes
        self.stamps = stamps
        self.settings = {}
        self.is_connected = True
        self.start_ns = time.monotonic_ns()
        self.frame_number = 0

    def set(self, key, value):
        self.settings[key] = value

    def get(self, key):
        if key != cv2.CAP_PROP_POS_MSEC:
            return self.settings.get(key, -1)
        return (self.start_ns + self.frame_number * 20_000_000) / 1e6 * self.stamps

    def grab(self):
        self.frame_number += 1
        time.sleep(max(0, self.start_ns + self.frame_number * 20_000_000 + 5_000_000 - time.monotonic_ns()) * 1e-9)
        return self.is_connected

    def retrieve(self):
        requested_size = self.settings[cv2.CAP_PROP_FRAME_WIDTH], self.settings[cv2.CAP_PROP_FRAME_HEIGHT]
        width, height = requested_size if requested_size in self.sizes else (640, 480)
        return True, np.full((height, width, 3), self.frame_number, np.uint8)

    def read(self):
        return self.grab(), self.retrieve()[1]

    def release(self):
        pass


@pytest.fixture
def make_uvc_driver(make_open_driver, monkeypatch):
    def open_driver(fake, **keys):
        monkeypatch.setattr(cv2, "VideoCapture", lambda source, backend: backend == cv2.CAP_V4L2 and fake)
        monkeypatch.setenv("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", "1")
        return make_open_driver(
            "/dev/null", **{"size_px": (128, 32), **keys}
        )  # any character device will do for the fake

    return open_driver


def test_camera_is_configured_in_order_and_uses_kernel_timestamps(make_uvc_driver):
    fake = FakeUvc()
    driver = make_uvc_driver(fake, exposure_s=0.002, transfer_s=0.003)
    expected_order = [cv2.CAP_PROP_FOURCC, cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FPS]
    assert list(fake.settings)[:4] == expected_order
    assert (fake.settings[cv2.CAP_PROP_AUTO_EXPOSURE], fake.settings[cv2.CAP_PROP_EXPOSURE]) == (1, 20)
    time.sleep(0.3)
    stamp_ns, frame_number = next(read_frames(driver))
    assert frame_number > 8
    assert stamp_ns == pytest.approx(fake.start_ns + frame_number * 20_000_000 - 4_000_000, abs=1000)
    assert "source" in [finding.subject for finding in driver.inspect() if finding.fix]


@pytest.mark.parametrize(("keys", "expected"), [({}, (1, 20)), ({"exposure_s": "auto"}, (3, None))])
def test_exposure_is_manual_unless_auto_is_requested(make_uvc_driver, keys, expected):
    make_uvc_driver(fake := FakeUvc(), **keys)
    assert (fake.settings[cv2.CAP_PROP_AUTO_EXPOSURE], fake.settings.get(cv2.CAP_PROP_EXPOSURE)) == expected


def test_camera_that_is_slow_to_start_opens(make_uvc_driver):
    fake = FakeUvc()
    results = iter([(False, None)] * 4)
    fake.read = lambda: next(results, None) or FakeUvc.read(fake)
    assert next(read_frames(make_uvc_driver(fake)))[0] > 0


def test_camera_that_never_starts_raises_fault(make_uvc_driver, monkeypatch):
    monkeypatch.setattr("steadyhand.hal.drivers.opencv.driver._FIRST_FRAME_TIMEOUT_S", 0.15)
    (fake := FakeUvc()).is_connected = False
    with pytest.raises(Fault, match="returns no frames"):
        make_uvc_driver(fake)


def test_exposure_that_resets_when_stream_starts_is_set_again(make_uvc_driver):
    fake = FakeUvc()
    fake.read = lambda: fake.set(cv2.CAP_PROP_AUTO_EXPOSURE, 3) or FakeUvc.read(fake)
    make_uvc_driver(fake)
    assert fake.settings[cv2.CAP_PROP_AUTO_EXPOSURE] == 1


@pytest.mark.parametrize(
    ("key", "value", "text", "offset_ns"),
    [(cv2.CAP_PROP_EXPOSURE, 100, "0.01 s", 5_000_000), (cv2.CAP_PROP_AUTO_EXPOSURE, 3, "automatic", 0)],
)
def test_exposure_is_read_back_for_stamps_and_findings(make_uvc_driver, key, value, text, offset_ns):
    fake = FakeUvc()
    fake.set = lambda *setting: fake.settings.update([setting, (key, value)])
    driver = make_uvc_driver(fake)
    stamp_ns, frame_number = next(read_frames(driver))
    assert stamp_ns == pytest.approx(fake.start_ns + frame_number * 20_000_000 - offset_ns, abs=1000)
    assert any(f"reads back as {text}" in finding.text for finding in driver.inspect() if finding.fix)


def test_missing_kernel_timestamp_falls_back_to_arrival_time(make_uvc_driver):
    fake = FakeUvc(stamps=False)
    stamp_ns, frame_number = next(read_frames(make_uvc_driver(fake)))
    assert fake.start_ns + frame_number * 20_000_000 < stamp_ns < time.monotonic_ns()


def test_frame_size_mismatch_raises_fault(make_uvc_driver):
    with pytest.raises(Fault, match="returns 640 x 480"):
        make_uvc_driver(FakeUvc(sizes=()))


def test_disconnect_raises_fault(make_uvc_driver):
    driver = make_uvc_driver(fake := FakeUvc())
    fake.is_connected = False
    with pytest.raises(Fault, match="stopped sending"):
        list(read_frames(driver))


def test_blocked_library_call_blocks_neither_read_nor_close(make_uvc_driver, monkeypatch):
    monkeypatch.setattr("steadyhand.hal.drivers.capture._JOIN_TIMEOUT_S", 0.05)
    driver = make_uvc_driver(fake := FakeUvc())
    entered_queue = queue.Queue()
    release_queue = queue.Queue()
    fake.grab = lambda: entered_queue.put(True) or release_queue.get()
    entered_queue.get(timeout=10)
    for _ in range(3):
        driver.read(time.monotonic_ns(), allocate_record(READING)[0])
    driver.close()
    with pytest.raises(Fault, match="still blocked"):
        driver.open()
    release_queue.put(False)
