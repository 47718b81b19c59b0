"""The rig's `[recording]` table."""

from typing import Annotated

from pydantic import Field

from .section import File, Section


class RecordingConfig(Section):
    enabled: bool = True
    """Record from `enable` until shortly after every robot is disabled."""
    folder: File | None = None
    """By default `recordings` in the state directory: /var/lib/steadyhand, or ~/.local/state/steadyhand."""
    min_free_gb: Annotated[float, Field(ge=0)] = 2.0
    """Recording stops when the disk has less than this free. No recording is ever deleted."""
