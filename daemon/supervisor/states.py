"""The robot state transition table, with CRTK's state names."""

from collections.abc import Iterable

from ..api.messages import State, Verb

REFUSED = None

# fmt: off
TRANSITIONS: dict[State, dict[Verb, State | None]] = {
    "DISABLED": {"enable": "ENABLED", "pause": "DISABLED", "stop": "DISABLED", "resume": REFUSED,   "disable": "DISABLED"},  # noqa: E501
    "ENABLED":  {"enable": "ENABLED", "pause": "PAUSED",   "stop": "PAUSED",   "resume": "ENABLED", "disable": "DISABLED"},  # noqa: E501
    "PAUSED":   {"enable": "ENABLED", "pause": "PAUSED",   "stop": "PAUSED",   "resume": "ENABLED", "disable": "DISABLED"},  # noqa: E501
    "FAULT":    {"enable": "ENABLED", "pause": "FAULT",    "stop": "FAULT",    "resume": REFUSED,   "disable": "DISABLED"},  # noqa: E501
}
# fmt: on
POWERED_STATES = ("ENABLED", "PAUSED")
STATE_PRECEDENCE: tuple[State, ...] = ("DISABLED", "PAUSED", "ENABLED", "FAULT")


def combine_states(states: Iterable[State]) -> State:
    return max(states, key=STATE_PRECEDENCE.index)
