"""A task on a particular rig: the devices that it uses, and the checks that need no running lab."""

from dataclasses import dataclass

from ....configs.arms import ArmConfig, StylusConfig, TissueConfig
from ....configs.camera import Camera
from ....configs.errors import InputError
from ....configs.rig import Rig
from ....daemon.scoring.markers import find_tracked_tissue
from ....hal.simulated_inputs import find_stylus
from .options import TaskOptions
from .rules import TASK_CLASSES, Task


@dataclass(frozen=True)
class TaskSetup:
    options: TaskOptions
    rig: Rig
    arm: ArmConfig
    stylus: StylusConfig
    camera: Camera
    tissue: TissueConfig | None
    """None if the tissue moves by itself."""
    touch_force_n: float | None
    """The force from which the tool counts as touching, or None if the task is at a stand-off."""

    @property
    def is_contact(self) -> bool:
        return self.touch_force_n is not None

    @property
    def robots(self) -> list[ArmConfig | TissueConfig]:
        return [self.arm, self.tissue] if self.tissue else [self.arm]

    def make_task(self, seed: int) -> Task:
        """`seed` rotates the layout."""
        return TASK_CLASSES[self.options.kind](self.options, self.touch_force_n, seed)


def make_task_setup(options: TaskOptions, rig: Rig) -> TaskSetup:
    """Raises `InputError` if `rig` cannot do the task."""
    arm = _select_arm(options, rig)
    stylus = find_stylus(rig, arm)
    camera = rig.select_device(Camera)
    if not (stylus and camera):
        raise InputError(f"a task needs a [camera] and a [stylus] that steers {arm.name}, and {rig.name} lacks one")
    touch_force_n = None
    if options.contact or options.kind == "hold_force" or (options.contact is None and arm.contact):
        if not arm.contact:
            raise InputError(f"this task needs contact, and {rig.name} has no [{arm.name}.contact]; try sim-contact")
        if options.kind == "hold_force" and options.force_n + options.force_tolerance_n >= arm.contact.max_force_n:
            raise InputError(
                f"task.force_n plus task.force_tolerance_n must be below {arm.name}.contact.max_force_n = "
                f"{arm.contact.max_force_n:g}"
            )
        touch_force_n = arm.contact.touch_force_n
    return TaskSetup(options, rig, arm, stylus, camera, find_tracked_tissue(rig), touch_force_n)


def _select_arm(options: TaskOptions, rig: Rig) -> ArmConfig:
    steered_names = [name for name, arm in rig.find_devices(ArmConfig).items() if find_stylus(rig, arm)]
    default_name = steered_names[0] if len(steered_names) == 1 else None
    if not (arm := rig.select_device(ArmConfig, options.arm or default_name, "task.arm")):
        raise InputError(f"a task needs an [arm], and {rig.name} has none")
    return arm
