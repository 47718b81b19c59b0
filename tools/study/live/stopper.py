"""Stopping a live study's robots, and telling the experimenter if that fails."""

from collections.abc import Sequence

import click

from ....daemon.api.client import Client
from ...stop_route import format_stop_command
from ..tasks.execution import stop_robots
from ..tasks.setup import TaskSetup


class RobotStopper:
    def __init__(self, client: Client, setups: Sequence[TaskSetup], endpoint: str | None) -> None:
        self._client = client
        self._setups = list({setup.arm.name: setup for setup in setups}.values())
        self._endpoint = endpoint
        self._has_warned = False
        self.is_confirmed = False
        """The daemon confirmed every stop of the latest `stop_robots`."""

    def stop_robots(self) -> None:
        self.is_confirmed = False  # a second Ctrl-C may interrupt the requests
        error_messages = [message for setup in self._setups for message in stop_robots(self._client, setup)]
        self.is_confirmed = not error_messages
        if error_messages and not self._has_warned:
            self._has_warned = True
            advice = f"Use the emergency stop, or run `{format_stop_command(self._endpoint)}`"
            click.secho(f"The daemon did not confirm the stop of {error_messages[0]}. {advice}", fg="red", err=True)
