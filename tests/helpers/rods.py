"""Robots on which the rod plant and the shape model are compared with MuJoCo."""

import math

import numpy as np

from steadyhand.configs.continuum import Continuum

FOUR_TENDONS = {"angles_rad": [0.3, 0.3 + math.pi / 2, 0.3 + math.pi, 0.3 + 3 * math.pi / 2]}
HANGING = {"base_rpy_rad": [math.pi, 0, 0]}
LEVEL = {"base_rpy_rad": [0.4, math.pi / 2, 0]}
TWO_SEGMENTS = {
    "backbone": {"length_m": 0.1},
    "disks": {"count": 6},
    "segments": [{"backbone": {"radius_m": 0.0008}}, {"tendons": FOUR_TENDONS | {"radius_m": 0.008}}],
}
THREE_SEGMENTS = {
    "backbone": {"length_m": 0.07},
    "disks": {"count": 5},
    "segments": [{}, {"tendons": {"angles_rad": [0.5, 2.6, 4.7]}}, {"backbone": {"radius_m": 0.0006}}],
}
ROBOTS = {
    "upright": {},
    "upright with tip mass": {"tip_mass_kg": 0.005, "tendons": FOUR_TENDONS},
    "hanging with few disks": HANGING | {"disks": {"count": 4, "mass_kg": 0.003}},
    "level": LEVEL,
    "two upright": TWO_SEGMENTS,
    "two level": TWO_SEGMENTS | LEVEL | {"tip_mass_kg": 0.003},
    "three upright": THREE_SEGMENTS,
    "three hanging": THREE_SEGMENTS | HANGING | {"tip_mass_kg": 0.005},
}


def make_config(table, **sim):
    """Return `table` as a rig's `[continuum]` on the rod plant, with no model error unless `sim` sets it."""
    exact = {"plant": "rod", "stiffness_factor": 1, "mass_factor": 1, "friction_factor": 1}
    return Continuum.model_validate(table | {"sim": exact | sim})


def draw_tensions(config, seed, range_n=4.0):
    return 0.5 + range_n * np.random.default_rng(seed).random(config.tendon_count)
