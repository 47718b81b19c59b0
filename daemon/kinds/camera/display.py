"""The plots of a camera."""

from ..display import SignalPlot

PLOTS = (
    SignalPlot(
        "Detections",
        "count",
        ("markers",),
        ("ball_count",),
        lambda records: records["ball_count"][:, None],
        min_range=4,
    ),
)
