"""The devices and failures over which the contract's tests are parametrized."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pytest

from ...configs.device import DeviceConfig
from ...configs.drivers import load_driver_class
from ...configs.rig import Rig
from ...hal.emulators.base import load_emulator_class


@dataclass(frozen=True)
class DriverCase:
    rig: Rig
    device_name: str
    allow_motion: bool = False
    """Whether a real device may be powered."""

    @property
    def config(self) -> DeviceConfig:
        return self.rig.get_devices()[self.device_name]

    def list_failures(self) -> Sequence[str]:
        """Return the `FAILURES` of the simulated driver or the emulator. None is injected into a real device."""
        config = self.config
        if config.is_simulated:
            return getattr(load_driver_class(config.kind, config.driver), "FAILURES", ())
        return load_emulator_class(config).FAILURES if config.emulate else ()

    def __str__(self) -> str:
        return f"{self.device_name}-{self.config.driver.rpartition(':')[2]}"


class ContractPlugin:
    def __init__(
        self, cases: Sequence[DriverCase], is_selected: Callable[[DriverCase, str], bool] = lambda case, failure: True
    ) -> None:
        """`is_selected(case, failure)` chooses the failures to inject."""
        self._cases = cases
        self._failure_cases = [
            (case, failure) for case in cases for failure in case.list_failures() if is_selected(case, failure)
        ]

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "failure" in metafunc.fixturenames:
            metafunc.parametrize("case, failure", [_make_parameters(*pair) for pair in self._failure_cases])
        elif "case" in metafunc.fixturenames:
            metafunc.parametrize("case", [_make_parameters(case) for case in self._cases])


def _make_parameters(case: DriverCase, *failure: str) -> object:
    marks = () if case.config.is_simulated else pytest.mark.processes
    return pytest.param(case, *failure, id="-".join((str(case), *failure)), marks=marks)
