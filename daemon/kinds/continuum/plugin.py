"""Feedback that must be called from Python: a plug-in class, or a graph that only onnxruntime can run."""

import contextlib
import itertools
import logging
import reprlib
import resource
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Set
from enum import Enum, auto
from pathlib import Path
from typing import Any

import numpy as np

from ....configs.continuum import Plugin
from ....configs.errors import InputError
from ....configs.plugins import load_class
from ....models.continuum.controller import ControllerState, FallbackReason
from ....models.continuum.link_algebra import Links
from ....models.continuum.robot import Robot
from .preview import Preview

log = logging.getLogger(__name__)

CALL_TIMEOUT_S = 10.0
"""The timeout of a call that has no real-time budget. It exists only to end a call that would never return."""
START_TIMEOUT_S = 30.0
"""The timeout for loading the class and for its first call, either of which may compile."""
_TIMER_INTERVAL_S = 0.1

FeedbackFunction = Callable[[Links], tuple[Links, bool]]
"""Takes rows of bend, rate, error and error rate. Returns the moments, and whether those inputs were in range."""


class TimeBudget(Enum):
    """How a call's budget applies. Only `ENFORCED` gives results that depend on CPU load."""

    ENFORCED = auto()  # in real time
    IGNORED = auto()  # on the virtual clock, and in replay
    EXCEEDED = auto()  # in replay, on a tick that was recorded as an overrun


class _BudgetOverrun(BaseException):
    """Not an `Exception`, so that a plug-in's `except Exception` does not catch it."""


class _CallTimeout(BaseException):
    """A call has not returned within its timeout."""


class _InvalidOutputError(Exception):
    pass


class PluginController:
    """Adapts a plug-in class: passes NumPy arrays, and calls its optional `reset` before a run's first `feedback`."""

    def __init__(self, plugin: Plugin, robot: Robot, preview: Preview | None = None) -> None:
        """The caller updates the arrays of `preview` before each call."""
        self.path = plugin.file
        self._preview = preview
        self.needs_reset = True
        self._joint_count = robot.joint_count
        try:
            with _limit_duration(START_TIMEOUT_S):
                self._instance = load_class(plugin.file, plugin.name)(robot)
                self._feedback = self._instance.feedback
        except InputError:
            raise
        except _CallTimeout as error:
            raise InputError(f"{plugin.file}: loading {plugin.name} {error}{_locate_error(error, self.path)}") from None
        except (Exception, SystemExit) as error:
            problem = f"{plugin.name}(robot) must return an object with a feedback method"
            raise InputError(f"{plugin.file}: {problem}, but raised {_describe_error(error, self.path)}") from None

    def __call__(self, inputs: Links) -> tuple[Links, bool]:
        if self.needs_reset and hasattr(self._instance, "reset"):
            self._instance.reset()
        self.needs_reset = False
        vectors = inputs.view(np.float64)[:, : self._joint_count].copy()
        moment = self._feedback(*vectors, self._preview.copy_arrays()) if self._preview else self._feedback(*vectors)
        return _convert_moment(moment, self._joint_count), True


class SupervisedFeedback:
    """Calls a feedback function within `budget_s`. Only plug-ins make a step depend on a clock."""

    def __init__(self, feedback: FeedbackFunction, link_count: int, budget_s: float, device_name: str) -> None:
        self._device_name = device_name
        self._feedback = feedback
        self._path = feedback.path if isinstance(feedback, PluginController) else None
        self._link_count = link_count
        self._budget_s = budget_s
        self._calling = False
        self._can_interrupt = False
        self.error_message: str | None = None
        """Describes the exception, invalid output or timeout that caused a fallback in this run."""
        try:
            # Warm up, since a first call may import or compile. Any exception recurs, and is reported, at run time.
            with contextlib.suppress(Exception, SystemExit), _limit_duration(START_TIMEOUT_S):
                feedback(np.zeros((4, link_count), np.complex128))
        except _CallTimeout as error:
            raise InputError(f"the first call of feedback {error}{_locate_error(error, self._path)}") from None

    def reset_state(self) -> None:
        self.error_message = None
        self._can_interrupt = threading.current_thread() is threading.main_thread()
        if self._can_interrupt:
            signal.signal(signal.SIGALRM, self._check_budget)
        if isinstance(self._feedback, PluginController):
            self._feedback.needs_reset = True

    def close(self) -> None:
        pass

    def is_active(self, controller: ControllerState) -> bool:
        return int(controller["fallback_reason"]) <= FallbackReason.OUT_OF_RANGE

    def compute_feedback(self, controller: ControllerState, budget: TimeBudget) -> bool:
        """Set `external_moment` for the controller's `external_inputs`. Returns whether the call overran its budget."""
        links = slice(self._link_count)
        try:
            if budget is TimeBudget.EXCEEDED:
                raise _BudgetOverrun
            call = self._call_with_budget if budget is TimeBudget.ENFORCED else self._call_with_timeout
            controller["external_moment"][links], controller["external_in_range"] = call(
                controller["external_inputs"][:, links]
            )
        except _BudgetOverrun:
            controller["fallback_reason"] = FallbackReason.OVERRAN
            return True
        except _CallTimeout as error:
            controller["fallback_reason"] = FallbackReason.OVERRAN
            self._set_error(f"feedback {error}{_locate_error(error, self._path)}")
        except _InvalidOutputError as error:
            controller["external_moment"][links] = np.nan  # which is reported as `FallbackReason.INVALID_OUTPUT`
            controller["external_in_range"] = True
            self._set_error(str(error))
        except (Exception, SystemExit) as error:
            controller["fallback_reason"] = FallbackReason.RAISED
            self._set_error(_describe_error(error, self._path))
        return False

    def _set_error(self, message: str) -> None:
        self.error_message = message
        log.error("the %s controller failed: %s", self._device_name, message)

    def _call_with_timeout(self, inputs: Links) -> tuple[Links, bool]:
        with _limit_duration(CALL_TIMEOUT_S):
            return self._feedback(inputs)

    def _call_with_budget(self, inputs: Links) -> tuple[Links, bool]:
        self._call_start = time.perf_counter(), time.thread_time(), _count_voluntary_context_switches()
        try:
            if self._can_interrupt:
                signal.setitimer(signal.ITIMER_REAL, self._budget_s, self._budget_s)
            self._calling = True
            result = self._feedback(inputs)
            self._check_budget()
            return result
        finally:
            self._calling = False
            if self._can_interrupt:
                signal.setitimer(signal.ITIMER_REAL, 0)

    def _check_budget(self, *_: object) -> None:
        """Raise `_BudgetOverrun` if the budget is exceeded. CPU time and blocking count; pre-emption does not."""
        wall_s, cpu_s, context_switch_count = self._call_start
        past_deadline = self._calling and time.perf_counter() - wall_s >= self._budget_s
        if past_deadline and (
            time.thread_time() - cpu_s >= self._budget_s or _count_voluntary_context_switches() > context_switch_count
        ):
            self._calling = False
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise _BudgetOverrun


@contextlib.contextmanager
def _limit_duration(timeout_s: float) -> Iterator[None]:
    """Raise `_CallTimeout` in the block after `timeout_s`. Timer signals are counted, to exclude suspended time."""
    if threading.current_thread() is not threading.main_thread():  # only that thread handles signals
        yield
        return
    signal_counter = itertools.count(1)

    def handle_alarm(*_: object) -> None:
        if next(signal_counter) * _TIMER_INTERVAL_S >= timeout_s:
            raise _CallTimeout(f"did not return within {timeout_s:g} s")

    previous_handler = signal.signal(signal.SIGALRM, handle_alarm)
    previous_timer = signal.setitimer(signal.ITIMER_REAL, _TIMER_INTERVAL_S, _TIMER_INTERVAL_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *previous_timer)
        signal.signal(signal.SIGALRM, previous_handler)


def _convert_moment(output: Any, joint_count: int) -> Links:
    """Raises `_InvalidOutputError` unless `output` is a sequence of `joint_count` real numbers."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        values = list(itertools.islice(output.tolist() if isinstance(output, np.ndarray) else output, joint_count + 1))
        is_ordered = isinstance(output, np.ndarray) or not isinstance(output, (bytes, Mapping, Set))
        if is_ordered and len(values) == joint_count and not any(isinstance(value, (str, complex)) for value in values):
            return np.array([*map(float, values), 0.0][: joint_count + joint_count % 2]).view(np.complex128)
    if isinstance(output, np.ndarray):
        description = f"an array of shape {output.shape}: {reprlib.repr(output.tolist())}"
    else:
        description = f"{reprlib.repr(output)} of type {type(output).__name__}"
    meaning = "the moment (x, y) in N·m" + " of each segment" * (joint_count > 3)
    meaning += ", and then the stage's force in N" * (joint_count % 2)
    raise _InvalidOutputError(f"feedback returned {description}; expected {joint_count} real numbers, {meaning}")


def _describe_error(error: BaseException, path: Path | None) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")[:300] + _locate_error(error, path)


def _locate_error(error: BaseException, path: Path | None) -> str:
    """Returns the innermost line of the file at `path` in the traceback, if any. No source file is read."""
    frames = reversed(list(traceback.walk_tb(error.__traceback__)))
    lines = (line for frame, line in frames if path and Path(frame.f_code.co_filename) == path.absolute())
    return next((f" ({path}, line {line})" for line in lines), "")


def _count_voluntary_context_switches() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
