"""Ground truth of the bench at rest, for an emulated camera when no robot is running."""

from ...configs.arms import ManipulatorConfig
from ...configs.continuum import Continuum
from ...configs.drivers import DEFAULT_DRIVER
from ...configs.rig import Rig
from ...models.arm.records import ArmReading
from ...models.continuum.tendons import build_tendon_dtype
from ...models.record_fields import build_dtype
from ..driver import Setup, make_driver
from ..records import allocate_record
from ..ring import Ring, Rings
from ..tendon_truth import build_continuum_truth_dtype
from ..tendons import TendonReading
from ..truth import Truth


def make_static_truth_rings(rig: Rig) -> Rings:
    """Return a truth ring for each of the rig's robots, which holds its simulated initial pose."""
    robots = {
        name: config for name, config in rig.get_devices().items() if isinstance(config, Continuum | ManipulatorConfig)
    }
    simulated_rig = rig.copy_with_settings({f"{name}.driver": DEFAULT_DRIVER for name in robots})
    rings: dict[str, Ring] = {}
    for name, config in robots.items():
        if isinstance(config, Continuum):
            truth_dtype = build_continuum_truth_dtype(config)
            reading_dtype = build_tendon_dtype(TendonReading, config.motor_count)
        else:
            truth_dtype = build_dtype(Truth, joint_count=config.joint_count)
            reading_dtype = build_dtype(ArmReading, joint_count=config.joint_count)
        rings[f"truth/{name}"] = Ring(f"truth/{name}", truth_dtype, 256)
        driver = make_driver(Setup(simulated_rig, name, rings))
        driver.open()
        driver.read(1_000_000_000, allocate_record(reading_dtype)[0])
    return rings
