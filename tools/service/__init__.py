"""`steadyhand service`: installing and removing the systemd unit, its user and its rig."""

from .cli import command

__all__ = ["command"]
