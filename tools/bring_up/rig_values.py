"""Findings about values that a rig's schema accepts but that are implausible or inconsistent."""

import math
from collections.abc import Iterator

from ...configs.angles import find_degree_values
from ...configs.continuum import Continuum
from ...configs.rig import Rig, flatten_table
from ...hal.driver import Finding
from ...hal.tendon_reach import compute_reachable_bend


def check_rig_values(rig: Rig, device: str) -> Iterator[Finding]:
    """Yield the findings about the table of `device`. No device is opened."""
    config = rig.get_devices()[device]
    values = dict(flatten_table(config.model_dump(exclude_defaults=True), f"{device}."))
    for key, message in find_degree_values(values):
        if ".sim." in key or key == f"{device}.limits.speed_rad_s":  # these can rightly exceed a turn a second
            continue
        if key.endswith(("lower_rad", "upper_rad", "_rad_s")):  # a large value can stand for "the maker's limit"
            yield Finding("warning", key, message, "Give radians, or leave the key out.")
        else:
            yield Finding("error", key, message, "Give radians.")
    if isinstance(config, Continuum):
        yield _check_bend_limit(config)


def _check_bend_limit(config: Continuum) -> Finding:
    limits = config.limits
    reachable_rad = compute_reachable_bend(config)
    if reachable_rad >= limits.bend_rad - 1e-9:
        return Finding("ok", "bend limit", f"{limits.tension_n:g} N reaches {limits.bend_rad:g} rad in every plane")
    reachable_rad = math.floor(100 * reachable_rad + 1e-9) / 100
    text = f"{limits.tension_n:g} N reaches only {reachable_rad:.2f} of {limits.bend_rad:g} rad"
    fix = f"Raise {config.name}.limits.tension_n, or lower {config.name}.limits.bend_rad to {reachable_rad:.2f}."
    return Finding("error", "bend limit", text, fix)
