"""The published contract suite."""

from steadyhand.tools.contract.suite import *  # noqa: F403
