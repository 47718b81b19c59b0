from steadyhand.configs.device import DeviceConfig
from steadyhand.daemon.api.robots import RobotHandle
from steadyhand.daemon.kinds.display import SignalPlot
from steadyhand.daemon.kinds.kind import Kind


class GripperConfig(DeviceConfig):
    KIND = "gripper"

    driver: str = "helpers.gripper_kind.step:SimGripper"
    rate_hz: float = 200.0
    speed_m_s: float = 0.05


class GripperHandle(RobotHandle):
    def open_jaws(self, width_m):
        return self.move_jp([width_m])


class GripperKind(Kind):
    """A gripper with parallel jaws."""

    TABLE = GripperConfig
    DRIVER_BASE = "helpers.gripper_kind.step.SimGripper"
    HANDLE = GripperHandle
    IS_ROBOT = True

    @staticmethod
    def make_loop_spec(rig, config):
        from .step import make_loop_spec

        return make_loop_spec(config)

    @staticmethod
    def list_plots(rig, config):
        return [
            SignalPlot("Jaw width", "m", ("width",), ("reading",), lambda rows: rows["reading"]["width_m"][:, None])
        ]
