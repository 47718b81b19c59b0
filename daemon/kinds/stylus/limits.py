"""The limit stage of the stylus: the force is finite, and its norm is at most `max_force_n`."""

import math

from ....models.geometry import ZERO, clamp_norm, norm, store_components, to_vector
from ....models.kernel import kernel
from .records import StylusRecord


@kernel(_nrt=False)
def limit_force(record: StylusRecord, max_force_n: float) -> None:
    force_n = to_vector(record["command"]["force_n"])
    store_components(
        record["command"]["force_n"], clamp_norm(force_n, max_force_n) if math.isfinite(norm(force_n)) else ZERO
    )
