"""One sample as the adaptive predictor's experts see it. They need nothing else, so they can run concurrently."""

from typing import Annotated, TypedDict

from ..record_fields import Bool, Float64, Int64, build_dtype
from .curve import KNOT_COUNT
from .training_samples import LEAD_COUNT, SLOT_COUNT

LAG_COUNT = 64
EXPERT_COUNT = 4


class Frame(TypedDict):
    sample_count: Int64  # of the training samples before this frame
    is_training_sample: Bool
    window_m: Annotated[Float64, LAG_COUNT, 3]  # positions a step apart, oldest first
    whitened_m: Annotated[Float64, LAG_COUNT, 3]  # `window_m`, centred and whitened
    previous_label_counts: Annotated[Int64, LEAD_COUNT]  # these three are copied from `TrainingSamples`
    label_counts: Annotated[Int64, LEAD_COUNT]
    labels_m: Annotated[Float64, SLOT_COUNT, LEAD_COUNT, 3]
    forecasts_m: Annotated[Float64, EXPERT_COUNT, LEAD_COUNT, 3]  # each expert's displacements
    curve_m: Annotated[Float64, KNOT_COUNT, 3]


FRAME_DTYPE = build_dtype(Frame)
