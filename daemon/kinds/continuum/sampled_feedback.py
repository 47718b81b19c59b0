"""The loop's side of a plug-in with `rate_hz`: it samples the inputs, and holds each moment until the next.

A moment takes effect a fixed number of ticks after its sample, however soon it is ready. The only input that depends
on the machine is therefore whether a moment that is due is missing, which each tick records as `overran`.
"""

import functools
import logging
import math

import numpy as np

from ....configs.continuum import Continuum
from ....configs.errors import InputError
from ....models.continuum.controller import RECOVERY_DELAY_S, ControllerState, FallbackReason
from ....models.continuum.robot import Robot
from .plugin import TimeBudget
from .plugin_worker import PluginWorker, WorkerReply
from .preview import Preview

log = logging.getLogger(__name__)

_MAX_LATENESS_S = 0.005  # for which the last moment is held, if it was punctual


class SampledFeedback:
    """Has the methods of `SupervisedFeedback`."""

    def __init__(self, config: Continuum, robot: Robot, preview: Preview | None) -> None:
        assert config.plugin
        self._device_name = config.name
        self._links = slice(robot.link_count)
        self._period_tick_count, self._delay_tick_count = config.count_plugin_ticks()
        self._max_age_tick_count = self._delay_tick_count + math.ceil(_MAX_LATENESS_S * config.rate_hz)
        self._recovery_reply_count = math.ceil(RECOVERY_DELAY_S * config.rate_hz / self._period_tick_count)
        self._late_message = (
            f"no moment {1e3 * self._delay_tick_count / config.rate_hz:g} ms after its sample; "
            f"see {config.name}.plugin.rate_hz and delay_s"
        )
        self._start_worker = functools.partial(PluginWorker, config.plugin, robot, preview)
        self._worker = self._start_worker()
        reply = self._worker.wait_for_reply(0)
        if reply is None or reply.error_message:
            self.close()
            raise InputError(reply.error_message if reply else f"{config.plugin.file}: its process crashed or hung")
        self._request_number = 0
        self._is_pending = False
        self._is_suspended = False
        """The SDRE has taken over for lateness, until `_recovery_reply_count` replies in a row are punctual."""
        self.reset_state()

    def close(self) -> None:
        self._worker.close()

    def reset_state(self) -> None:
        if self._is_suspended and self._is_pending and self._age_tick_count > 2 * self._max_age_tick_count:
            self.close()  # it has crashed, or may be stuck
            self._worker = self._start_worker()
            self._request_number = 0
        else:
            self._worker.set_realtime(True)
        self.error_message: str | None = None
        self._is_first = True
        self._is_pending = False
        self._is_suspended = False
        self._age_tick_count: int = self._period_tick_count
        self._punctual_count = 0

    def is_active(self, controller: ControllerState) -> bool:
        return self._is_suspended or not controller["fallback_reason"]

    def compute_feedback(self, controller: ControllerState, budget: TimeBudget) -> bool:
        """Run one tick. Returns whether a moment that is due is missing."""
        self._age_tick_count += 1
        if self._is_pending and self._age_tick_count >= self._delay_tick_count:
            if (reply := self._get_reply(budget)) is None:
                self._handle_missing_reply(controller)
                return True
            self._apply_reply(reply, controller)
        if not self._is_pending and self._age_tick_count >= self._period_tick_count and self.is_active(controller):
            if self._is_first:
                controller["external_moment"] = 0.0
                controller["external_in_range"] = True
            self._request_number += 1
            self._worker.send_request(
                self._request_number, self._is_first, controller["external_inputs"][:, self._links]
            )
            self._is_first = False
            self._is_pending = True
            self._age_tick_count = 0
        return False

    def _get_reply(self, budget: TimeBudget) -> WorkerReply | None:
        if budget is TimeBudget.ENFORCED:
            return self._worker.read_reply(self._request_number)
        return self._worker.wait_for_reply(self._request_number) if budget is TimeBudget.IGNORED else None

    def _handle_missing_reply(self, controller: ControllerState) -> None:
        if not self._punctual_count or self._age_tick_count >= self._max_age_tick_count:
            self._is_suspended = True
            self._worker.set_realtime(False)  # a call that does not return must not starve the clients
            self.error_message = self._late_message
            if self._worker.has_exited:
                self.error_message = "its process has exited; the next enable starts another"
            controller["fallback_reason"] = FallbackReason.OVERRAN

    def _apply_reply(self, reply: WorkerReply, controller: ControllerState) -> None:
        self._is_pending = False
        self._worker.set_realtime(True)
        self._punctual_count = self._punctual_count + 1 if self._age_tick_count == self._delay_tick_count else 0
        controller["external_moment"][self._links] = np.frombuffer(reply.moment, np.complex128)
        if reply.error_message:
            self._is_suspended = False
            self.error_message = reply.error_message
            log.error("the %s controller failed: %s", self._device_name, reply.error_message)
            controller["fallback_reason"] = reply.fallback_reason or FallbackReason.INVALID_OUTPUT
        elif self._is_suspended and self._punctual_count >= self._recovery_reply_count:
            self._is_suspended = False
            self.error_message = None
            controller["fallback_reason"] = FallbackReason.NONE
            controller["min_error_rad"] = math.inf
