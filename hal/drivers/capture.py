"""Base class for real cameras: a capture thread drains the device and keeps the latest frame.

A camera's library queues frames and may block for seconds, so the loop thread never calls it.
"""

import statistics
import threading
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ..camera import FRAME_BYTES, FRAME_HEADER, CameraReading, StereoCamera
from ..driver import Fault, Finding, Setup
from .library import copy_scheduling_to_thread

Image = NDArray[np.uint8]

_MAX_FRAME_DELAY_NS = 100_000_000  # a longer delay indicates a backlog
_BAD_FRAME_TIMEOUT_NS = 150_000_000
_MAX_WAIT_NS = 5_000_000
_JOIN_TIMEOUT_S = 2.0


class CapturingCamera(StereoCamera):
    slow_s = 15.0
    live = True
    """True if the frames come from a sensor, whose noise makes consecutive frames differ."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.rate_hz = setup.config.rate_hz
        self.period_ns = round(1e9 / self.rate_hz)
        self._thread: threading.Thread | None = None
        self._frame_condition = threading.Condition()
        self.closing = threading.Event()
        self._frame_index = 0
        self._error: Exception | None = None

    @abstractmethod
    def connect(self) -> tuple[int, int]:
        """Start the stream, and return the frame's height and width."""

    @abstractmethod
    def capture(self) -> None:
        """In the capture thread, wait briefly for a frame. If `wanted()`, copy it to `spare()` and `offer()` it."""

    @abstractmethod
    def disconnect(self) -> None:
        """Release the device. Also called after a failed `connect`."""

    def open(self) -> None:
        if self._thread and self._thread.is_alive():
            raise Fault("the camera's library is still blocked in a call", "Plug the camera in again, then enable.")
        try:
            height, width = self.connect()
            if width % 2 or not 0 < height * width <= FRAME_BYTES - FRAME_HEADER.size:
                raise Fault(
                    f"frame size {width} x {height} is not two equal side-by-side images within 4096 x 2048",
                    "Choose another size.",
                )
        except BaseException:
            self.disconnect()
            raise
        # Triple buffering: the frame that the loop holds, the latest frame, and the frame being written.
        self._images = [np.zeros((height, width), np.uint8) for _ in range(3)]
        self.frame = self._latest_image = self._images[0]
        self._stamp_ns = 0
        self._consumed_stamp_ns = 0
        self._due_ns = 0
        self._last_capture_ns = 0
        self._first_rejection_ns = 0
        self._ages_ns: deque[int] = deque(maxlen=9)
        self._frame_intervals_ns: deque[int] = deque(maxlen=9)
        self._frame_interval_ns = self.period_ns
        self._error = None
        self.closing.clear()
        self._thread = threading.Thread(target=self._run_capture_thread, name="capture", daemon=True)
        self._thread.start()
        with self._frame_condition:
            self._frame_condition.wait_for(lambda: self._stamp_ns or self._error, 3 + 3 / self.rate_hz)
        if not self._stamp_ns:
            self.close()
            raise self._error or Fault("the camera opened but sends no frames", "Try another cable and a USB 3 port.")

    def read(self, now_ns: int, reading: CameraReading) -> None:
        if not self._consumed_stamp_ns and self._thread and self._thread.native_id:
            copy_scheduling_to_thread(self._thread.native_id)
        wait_ns = min(self.period_ns // 4, _MAX_WAIT_NS)
        with self._frame_condition:
            is_frame_due = now_ns >= (self.next_sample_ns or 0)
            if is_frame_due and self._stamp_ns == self._consumed_stamp_ns:
                self._frame_condition.wait(wait_ns * 1e-9)
            if self._error:
                raise self._error.with_traceback(None)
            if self._stamp_ns == self._consumed_stamp_ns:
                if is_frame_due:
                    self.next_sample_ns = time.monotonic_ns() + wait_ns // 4
                return
            self.frame = self._latest_image
            self._consumed_stamp_ns = self._stamp_ns
            reading["stamp_ns"] = self._stamp_ns
            reading["index"] = self._frame_index
            interval_count = max(1, round((self._due_ns - self._stamp_ns) / self._frame_interval_ns))
            ready_ns = self._stamp_ns + interval_count * self._frame_interval_ns + statistics.median_low(self._ages_ns)
            self.next_sample_ns = max(ready_ns, now_ns + wait_ns)

    def close(self) -> None:
        self.closing.set()
        if self._thread:
            self._thread.join(_JOIN_TIMEOUT_S)

    def inspect(self) -> Iterator[Finding]:
        height, width = self.frame.shape
        yield Finding(
            "ok", "frames", f"{width} x {height}, {statistics.median(self._ages_ns) / 1e6:.0f} ms old on arrival"
        )
        if self._latest_image.max() < 64:
            yield Finding("warning", "picture", "it is dark", "Remove the lens caps, or raise the exposure or gain.")
        elif self._latest_image.mean() > 160:
            yield Finding("warning", "picture", "it is too bright to tell markers apart", "Lower the exposure or gain.")

    def wanted(self, stamp_ns: int, late_ns: int) -> bool:
        """Return whether to keep a frame. Drops stale frames, and decimates a camera that is faster than the loop."""
        if stamp_ns <= self._last_capture_ns:
            return self._reject_frame("the camera's clock has stopped", "Plug it in again, then enable.")
        if (
            self._last_capture_ns
        ):  # use the median interval, so that a dropped frame does not delay the loop's next read
            self._frame_intervals_ns.append(stamp_ns - self._last_capture_ns)
            self._frame_interval_ns = statistics.median_low(self._frame_intervals_ns)
        self._last_capture_ns = stamp_ns
        if late_ns > _MAX_FRAME_DELAY_NS:
            return self._reject_frame(
                f"the camera's frames arrive {late_ns / 1e6:.0f} ms late",
                f"Give it a USB 3 port of its own, or lower {self.setup.device}.rate_hz, then enable.",
            )
        return not self._is_decimating() or stamp_ns >= self._due_ns - self._frame_interval_ns // 2

    def spare(self) -> Image:
        with self._frame_condition:
            return next(image for image in self._images if image is not self.frame and image is not self._latest_image)

    def offer(self, stamp_ns: int, image: Image) -> None:
        if self.live and _is_repeated_frame(image, self._latest_image):
            self._reject_frame("the camera keeps sending the same picture", "Plug it in again, then enable.")
            return
        self._first_rejection_ns = 0
        with self._frame_condition:
            is_on_time = self._is_decimating() and abs(stamp_ns - self._due_ns) < self.period_ns // 2
            self._due_ns = (self._due_ns if is_on_time else stamp_ns) + self.period_ns
            self._latest_image = image
            self._stamp_ns = stamp_ns
            self._frame_index = self._frame_index + 1
            self._ages_ns.append(time.monotonic_ns() - stamp_ns)
            self._frame_condition.notify()

    def _is_decimating(self) -> bool:
        """Return whether the frame interval is below 90 % of the loop's, so that mere clock drift drops no frames."""
        return self._frame_interval_ns < 0.9 * self.period_ns

    def _reject_frame(self, cause: str, remedy: str) -> bool:
        """Return False to drop the frame. Raise `Fault` once every frame is rejected for `_BAD_FRAME_TIMEOUT_NS`."""
        now_ns = time.monotonic_ns()
        self._first_rejection_ns = self._first_rejection_ns or now_ns
        if now_ns - self._first_rejection_ns > max(_BAD_FRAME_TIMEOUT_NS, 2 * self.period_ns):
            raise Fault(cause, remedy)
        return False

    def _run_capture_thread(self) -> None:
        try:
            while not self.closing.is_set():
                self.capture()
        except Exception as error:
            with self._frame_condition:
                self._error = error
                self._frame_condition.notify()
        finally:
            self.disconnect()


def _is_repeated_frame(image: Image, previous_image: Image) -> bool:
    """Compare every 128th row first, for speed. A uniform image, as under a lens cap, does not count as repeated."""
    return (
        np.array_equal(image[::128], previous_image[::128])
        and np.array_equal(image, previous_image)
        and image.min() != image.max()
    )
