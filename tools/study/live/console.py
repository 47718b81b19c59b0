"""What the task page and the terminal show, and the confirmations that come from either."""

import io
import math
import select
import sys
import termios
import threading
import time
from typing import Any

import click
import numpy as np
from msgspec import Struct

from ....hal.stylus import GRIP_BUTTON
from ....models.kernel import Array
from ...dashboard.actions import HandCoordinate
from ...dashboard.lease import PAGE_TIMEOUT_S
from ..tasks.view import TaskView

_POLL_INTERVAL_S = 0.1


class Prompt(Struct, frozen=True):
    text: str
    button: str | None = None
    """The label of the confirmation, if one is awaited."""
    is_final: bool = False
    """The page goes on showing it after the server has ended."""


class PointerHand(Struct, frozen=True):
    """The page's pointer, as the hand on a simulated stylus."""

    position: tuple[HandCoordinate, HandCoordinate, HandCoordinate]
    gripped: bool


class PageReply(Struct, forbid_unknown_fields=True):
    stamp_s: float
    """That of the last message which the page had received."""
    confirmed_prompt_id: int | None = None
    hand: PointerHand | None = None


class Console:
    """The session's thread calls every method but `describe_state` and `receive_reply`, which are the server's."""

    def __init__(self, operator_label: str, accepts_piped_input: bool) -> None:
        """Unless `accepts_piped_input`, standard input confirms only if it is a terminal."""
        self.operator_label = operator_label
        self.heading = ""
        self._lock = threading.Lock()
        self._prompt: Prompt | None = None
        self._prompt_id = 0
        self._view: TaskView | None = None
        self._confirmed = threading.Event()
        self._pointer = PointerHand((0.0, 0.0, 0.0), False)
        self._pointer_stamp_s = -math.inf
        self._hand_m = np.zeros(3)
        self._page_stamp_s = -math.inf
        self._reads_input = sys.stdin.isatty() or accepts_piped_input

    @property
    def page_silence_s(self) -> float:
        return time.monotonic() - self._page_stamp_s

    def get_hand(self) -> tuple[Array, int]:
        """Return the position in m and the buttons. It sums the pointer's motion while gripped, so it never jumps."""
        with self._lock:
            return self._hand_m, GRIP_BUTTON if self._is_gripped() else 0

    def show_view(self, view: TaskView) -> None:
        with self._lock:
            self._prompt = None
            self._view = view

    def show_prompt(self, prompt: Prompt) -> None:
        """A confirmation that was given before this prompt appeared does not count for it."""
        with self._lock:
            if prompt == self._prompt:
                return
            self._prompt = prompt
            self._prompt_id += 1
            self._view = None
            self._confirmed.clear()
        if sys.stdin.isatty():
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        hint = f' Press Enter, or "{prompt.button}" on the page.' if prompt.button else ""
        click.echo(f"  {prompt.text}{hint}", err=True)

    def poll_confirmation(self, prompt: Prompt) -> bool:
        """Show `prompt`, and return whether it is confirmed within a short wait."""
        self.show_prompt(prompt)
        is_confirmed = self._confirmed.wait(_POLL_INTERVAL_S) or (prompt.button is not None and self._read_enter_key())
        if is_confirmed:
            with self._lock:
                self._prompt = None
        return is_confirmed

    def describe_state(self) -> dict[str, Any]:
        with self._lock:
            return {
                "stamp_s": time.monotonic(),
                "heading": self.heading,
                "operator": self.operator_label,
                "prompt": self._prompt,
                "prompt_id": self._prompt_id,
                "view": self._view,
            }

    def receive_reply(self, reply: PageReply) -> None:
        """A late reply is dropped, so that a delayed click starts no motion."""
        if not 0 <= time.monotonic() - reply.stamp_s < PAGE_TIMEOUT_S:
            return
        with self._lock:
            self._page_stamp_s = max(self._page_stamp_s, reply.stamp_s)
            if reply.hand:
                if reply.hand.gripped and self._is_gripped():
                    self._hand_m = self._hand_m + reply.hand.position - self._pointer.position
                self._pointer = reply.hand
                self._pointer_stamp_s = reply.stamp_s
            if self._prompt and self._prompt.button and reply.confirmed_prompt_id == self._prompt_id:
                self._confirmed.set()

    def _is_gripped(self) -> bool:
        """The clutch opens if the page falls silent."""
        return self._pointer.gripped and time.monotonic() - self._pointer_stamp_s < PAGE_TIMEOUT_S

    def _read_enter_key(self) -> bool:
        if not (self._reads_input and select.select([sys.stdin], [], [], 0)[0]):
            return False
        with io.FileIO(sys.stdin.fileno(), closefd=False) as unbuffered_input:  # `select` cannot see into a buffer
            line = unbuffered_input.readline()
        self._reads_input = bool(line)
        return line.endswith(b"\n")
