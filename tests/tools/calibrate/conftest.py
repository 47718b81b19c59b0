import json

import pytest
from click.testing import CliRunner

from steadyhand.tools.cli import main


@pytest.fixture
def run_calibrate():
    """Run `steadyhand calibrate` and return its JSON. If `refused` is set, expect exit code 2 and that message."""

    def run_command(*arguments, refused=None):
        result = CliRunner().invoke(main, ["calibrate", *map(str, arguments), "--json"], catch_exceptions=False)
        assert result.exit_code == (2 if refused else 0), result.output
        assert (refused or "") in result.stderr
        return None if refused else json.loads(result.stdout)

    return run_command
