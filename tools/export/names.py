"""Distinct names for topics that a format would otherwise give the same one, such as `truth/arm` and `truth_arm`."""

import itertools


def make_unique_name(base: str, used_names: set[str], max_length: int) -> str:
    """Returns `base`, truncated and with a suffix such as `_2` if needed, and adds the result to `used_names`."""
    suffixes = (f"_{number}" if number > 1 else "" for number in itertools.count(1))
    name = next(name for suffix in suffixes if (name := base[: max_length - len(suffix)] + suffix) not in used_names)
    used_names.add(name)
    return name
