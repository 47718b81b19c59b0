"""A driver's life cycle in its loop: open, enable, safe state, failure and reopening."""

import contextlib
import hashlib
import socket
from collections.abc import Callable

from ...hal.driver import Driver, Fault
from ...hal.records import get_field_view
from ...models.kernel import Record
from ..ipc.errors import StateError
from .step import SafePhase, Step

_BRAKING = SafePhase.BRAKING  # looking up an enum's member is slow


class DeviceLifecycle:
    def __init__(
        self, driver: Driver, record: Record, stale_s: float, on_blocking_call: Callable[[float], None]
    ) -> None:
        """`on_blocking_call(timeout_s)` is called with `driver.slow_s` before each open, enable, service and close."""
        self.driver = driver
        self._on_blocking_call = on_blocking_call
        self._stale_ns = round(stale_s * 1e9)
        self._reading = record["reading"]
        self._reading_stamp_ns = get_field_view(self._reading, "stamp_ns")
        self._command = record["command"]
        self._address_lock: socket.socket | None = None
        self._stamp_ns = 0
        self._last_read_ns = 0
        self._silent_ns = 0
        self.is_open = False
        self.has_failed = False
        self.has_new_sample = False
        """The last read brought a new sample."""
        self.last_sample_ns = 0
        """The time of the last read that did."""
        self._record = record
        self._has_active_command = False
        self._has_started_safe_state = False
        self._is_resume_pending = False
        self._safe_phase = SafePhase.DRIVER
        self.is_relax_requested = False
        """The safe state releases the pose instead of holding it."""
        self.is_settled = True
        """It has never been powered, or has reached its safe state since."""

    @property
    def can_power_on(self) -> bool:
        """The safe state is reached, or is at a point from which control can take over without a jump."""
        if self.is_settled or self._safe_phase == SafePhase.HOLDING:
            return True
        # Opening a device again may cut its power, so it relaxes first.
        return (
            self._safe_phase == SafePhase.DRIVER
            and self.driver.SAFE_STATE_IS_INTERRUPTIBLE
            and not self.driver.has_motor_fault
        )

    def open(self) -> None:
        self.close()
        self._on_blocking_call(self.driver.slow_s)
        self._suspend_safe_state()
        self._address_lock = _lock_address(self.driver.address) if self.driver.address else None
        self.driver.open()
        self.is_open = True
        self.has_failed = False
        self.has_new_sample = False
        self._last_read_ns = 0

    def enable(self) -> None:
        self._on_blocking_call(self.driver.slow_s)
        self._suspend_safe_state()
        self.driver.enable()
        self.has_failed = False
        self._last_read_ns = 0

    def run_service_action(self, action: str) -> None:
        if not self.is_settled:
            raise StateError("the robot is still coming to rest")
        if self.has_failed:
            self.open()
        self._on_blocking_call(self.driver.slow_s)
        self.driver.service(action)
        self._has_active_command = False
        self._last_read_ns = 0

    def close(self) -> None:
        if self.is_open or self.has_failed:
            self._on_blocking_call(self.driver.slow_s)
            self.is_open = False
            with contextlib.suppress(Fault):
                self.driver.close()
        if self._address_lock:
            self._address_lock.close()

    def read(self, now_ns: int) -> None:
        try:
            self.driver.read(now_ns, self._reading)
        except Exception:
            self.has_failed = True
            self.has_new_sample = False
            raise
        stamp_ns = self._reading_stamp_ns[0]
        self.has_new_sample = stamp_ns != self._stamp_ns
        previous_read_ns = self._last_read_ns
        self._last_read_ns = now_ns
        if self.has_new_sample:
            self.last_sample_ns = now_ns
            if self._is_resume_pending:
                self._is_resume_pending = False
                self._has_started_safe_state = False
                self._has_active_command = self.driver.resume_safe_state(self._reading, self._command)
                self.is_settled = not self._has_active_command
        if self.has_new_sample or not previous_read_ns:
            self._stamp_ns = stamp_ns
            self._silent_ns = 0
            return
        # The bound keeps a stall of the loop from counting as the device's.
        self._silent_ns += min(now_ns - previous_read_ns, self._stale_ns // 3)
        if self._silent_ns > self._stale_ns:
            self.has_failed = True
            raise self.driver.explain_silence() or Fault(
                f"the {self.driver.setup.device} has sent nothing new for {self._stale_ns / 1e6:.0f} ms",
                "Check its cable and power, then enable.",
            )

    def write(self, now_ns: int) -> None:
        try:
            self.driver.write(now_ns, self._command)
        except Exception:
            self.has_failed = True
            raise
        # Only from here on does `command` hold something that the safe state can start from.
        self._has_active_command = True
        self.is_settled = False
        self._has_started_safe_state = False
        self._safe_phase = _BRAKING

    def step_safe_state(self, now_ns: int, step: Step) -> None:
        """One tick of the safe state: the step's, until it hands over to the driver's or raises."""
        if not (self._has_active_command and self.is_open):
            return
        try:
            if self._safe_phase != SafePhase.DRIVER:
                self._run_step_safe_state(now_ns, step)
            if self._safe_phase == SafePhase.DRIVER:
                is_first_tick = not self._has_started_safe_state
                self._has_started_safe_state = True
                self.is_settled = self.driver.safe(now_ns, self._command, is_first_tick)
        except Exception:
            self.has_failed = True  # the device is unreachable, so waiting is pointless
            self.is_settled = True
            raise

    def _run_step_safe_state(self, now_ns: int, step: Step) -> None:
        last_command = self._command.copy()
        self._safe_phase = SafePhase.DRIVER  # if the step raises
        try:
            self._safe_phase = step.compute_safe_command(
                self._record, self.is_relax_requested or self.driver.has_motor_fault
            )
            if self._safe_phase != SafePhase.DRIVER:
                self.driver.write(now_ns, self._command)
                self.is_settled = False
        except Exception:
            self._record["command"] = last_command
            raise

    def _suspend_safe_state(self) -> None:
        """The last command may be stale after a blocking call, so the safe state resumes from the next reading."""
        self._is_resume_pending |= self._has_active_command
        self._has_active_command = False
        self.has_failed = True
        self.is_settled = True


def _lock_address(address: str) -> socket.socket:
    """An abstract socket name, which every user's daemon sees and the kernel frees when its holder dies."""
    lock_socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    try:
        lock_socket.bind(b"\0steadyhand/" + hashlib.sha256(address.encode()).hexdigest().encode())
    except OSError:
        lock_socket.close()
        raise Fault(f"another Steadyhand daemon is using {address}", "Stop that daemon, then enable.") from None
    return lock_socket
