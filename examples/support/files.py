"""Writing results, without harm to the user's own files."""

import io
import os
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

FRAME_MILLISECONDS = 50


class UserError(Exception):
    """A problem that the user can fix, told in one line."""


def reason_for(error: Exception) -> str:
    return getattr(error, "strerror", None) or " ".join(str(error).split())


def protect(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Refuse an output that is an input under any name, a link included."""
    # Resolved first: new/../mine.png does not exist until its folder is made.
    existing = [output for output in outputs if os.path.exists(os.path.realpath(output))]
    for source in inputs:
        for output in existing:
            if output.resolve().samefile(source):
                raise UserError(f"{output} would overwrite the input {source}: pass another -o.")


def picture_format(path: Path) -> str:
    name = Image.registered_extensions().get(path.suffix.lower())
    if name not in Image.SAVE:
        raise UserError(f"cannot write {path}: end its name in .png, .gif, .webp or .jpg.")
    return name


def write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise UserError(f"cannot write {path}: {reason_for(error)}") from None


def save(frames: list[Image.Image], path: Path) -> None:
    """Save a picture or an animation, in the format that the name gives."""
    name, encoded, options = picture_format(path), io.BytesIO(), {}
    if len(frames) > 1:
        if name not in Image.SAVE_ALL:
            raise UserError(f"cannot write an animation to {path}: use .gif, .webp or .png.")
        options = {"save_all": True, "append_images": frames[1:], "duration": FRAME_MILLISECONDS}
    if frames[0].mode == "I;16" and name not in ("PNG", "TIFF", "PPM"):
        raise UserError(f"cannot write 16 bits to {path}: use .png or .tif.")
    try:
        frames[0].save(encoded, name, loop=0, quality=90, **options)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot write {path}: {reason_for(error)}") from None
    write(path, encoded.getvalue())
