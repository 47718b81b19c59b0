"""The cases on which this repository runs the published contract suite: every built-in driver, or those of `--rig`."""

import pytest

from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.tools.contract.cases import ContractPlugin, DriverCase

pytest.register_assert_rewrite("steadyhand.tools.contract.suite")


def list_cases(rig, allow_motion=False):
    return [DriverCase(rig, name, allow_motion) for name in rig.get_devices()]


def make_plugin(config):
    if rig_name := config.getoption("rig"):
        try:
            return ContractPlugin(list_cases(load_rig(rig_name), config.getoption("allow_motion")))
        except InputError as error:
            pytest.exit(str(error), 2)
    emulated_rig = load_rig("emulated-lab")
    cases = [
        *list_cases(load_rig("sim-lab", ['sensor.measures=["pose", "force"]'])),
        *list_cases(emulated_rig),
        DriverCase(emulated_rig.copy_with_settings({"camera.driver": "opencv"}), "camera"),
    ]
    # Each of an emulator's failures takes seconds of real time, so all of them run only with --rig.
    return ContractPlugin(cases, lambda case, failure: case.config.is_simulated or failure == "unplugged")


def pytest_generate_tests(metafunc):
    make_plugin(metafunc.config).pytest_generate_tests(metafunc)
