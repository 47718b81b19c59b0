"""`steadyhand snapshot`: the camera's next frame, from the running daemon."""

import itertools
from pathlib import Path

import click
import cv2

from ...configs.errors import InputError
from ...configs.files import write_atomically
from ...daemon.api.client import Client
from ..options import PATH, endpoint_option, json_option, print_json


@click.command(epilog="Example: steadyhand snapshot views/")
@click.argument("path", metavar="[PATH]", type=PATH, default=".")
@endpoint_option
@json_option
def command(path: Path, endpoint: str | None, as_json: bool) -> None:
    """Save the left and right images, side by side, as a PNG. It works in every state.

    PATH is a new .png file, or a directory (by default, the current one) in which images are numbered.
    """
    if path.suffix.lower() != ".png":
        if path.suffix and not path.is_dir():
            raise InputError(f"{path}: PATH must be a .png file or a directory")
        path = next(
            candidate for index in itertools.count(1) if not (candidate := path / f"snapshot-{index:03d}.png").exists()
        )
    elif path.exists():
        raise InputError(f"{path} exists; choose another name, or a directory")
    with Client(endpoint) as client:
        image = client.frame().image
        marker_count = client.status().loops["servo"].detail.get("balls", 0)
    write_atomically(path, cv2.imencode(".png", image)[1].tobytes())
    (height, width) = image.shape
    mean = float(image.mean())
    peak = int(image.max())
    if as_json:
        print_json(
            {"path": path, "size_px": (width, height), "mean_grey": mean, "peak_grey": peak, "balls": marker_count}
        )
    else:
        click.echo(
            f"Wrote {path}: {width} x {height}, mean grey level {mean:.0f}, maximum {peak}, {marker_count} markers"
        )
