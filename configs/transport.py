"""Validated types for the settings of a driver that connects to its device over a bus or a network."""

from ipaddress import IPv4Address
from typing import Annotated

from pydantic import AfterValidator, Field


def _check_unicast_address(host: IPv4Address) -> IPv4Address:
    if host.is_multicast or host.is_unspecified or host.is_reserved:
        raise ValueError(f"{host} is not the unicast address of one device")
    return host


def _check_distinct_ids(ids: tuple[int, ...]) -> tuple[int, ...]:
    if len(set(ids)) < len(ids):
        raise ValueError("an ID is given twice")
    return ids


Ids = Annotated[tuple[Annotated[int, Field(ge=0, le=252)], ...], AfterValidator(_check_distinct_ids)]
Host = Annotated[IPv4Address, AfterValidator(_check_unicast_address)]  # no host names, because a DNS lookup can block
Port = Annotated[int, Field(ge=1, le=65535)]
Seconds = Annotated[float, Field(ge=0, le=5)]
