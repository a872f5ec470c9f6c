"""Choosing how a call runs."""

from typing import Any

from numbatex.handle import Device
from numbatex.ndimage.calls import Call


def call_for(
    input: Any, output: Any, device: Device, stream: object, coordinates: Any = None
) -> Call:
    return Call(input, output, device, stream)
