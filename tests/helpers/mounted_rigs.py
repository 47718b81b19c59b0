"""Variants of `sim-macro-micro`, and its true state."""

from steadyhand.configs.rig import load_rig

PAIR = ("arm", "continuum")


def load_mounted_rig(*settings, without=()):
    """The scripted operator is off."""
    rig = load_rig("sim-macro-micro", ["stylus.sim.motion_m=0", "recording.min_free_gb=0", *settings])
    return rig.copy_with_settings(dict.fromkeys(without))


def get_pair_status(lab, field):
    robots = lab.status().robots
    return [getattr(robots[name], field) for name in PAIR]


def read_true_tip_m(lab):
    return lab.newest("truth/continuum")["tip_m"].copy()
