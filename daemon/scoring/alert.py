"""A fault, crash, fallback, unfinished goal or loss of data in a recording."""

from dataclasses import dataclass
from typing import Literal

AlertKind = Literal["fault", "crash", "fallback", "abandoned", "cancelled", "loss"]
Severity = Literal["error", "warning"]

_TITLES: dict[AlertKind, str] = {
    "fault": "Fault of {device}",
    "crash": "Crash of the daemon",
    "fallback": "Fallback of {device}",
    "abandoned": "Goal of {device} abandoned",
    "cancelled": "Goal of {device} cancelled",
    "loss": "Data lost",
}


@dataclass(frozen=True)
class Alert:
    time_s: float
    end_s: float
    """The end of its condition, or of the recording. It equals `time_s` for an instantaneous alert."""
    kind: AlertKind
    device: str | None
    cause: str
    severity: Severity = "error"
    """An error leaves a trial incomplete."""

    def format_message(self) -> str:
        time_text = f"at {self.time_s:.2f} s"
        if self.kind in ("fallback", "loss") and self.end_s - self.time_s >= 0.01:
            time_text = f"from {self.time_s:.2f} to {self.end_s:.2f} s"
        return f"{_TITLES[self.kind].format(device=self.device)} {time_text}: {self.cause.rstrip('.')}."
