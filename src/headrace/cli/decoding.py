"""`Load`'s settings for decoding, as options of the commands."""

from __future__ import annotations

from typing import Annotated, Any

import typer

Bits = Annotated[int | None, typer.Option(min=8, max=16, help="How many are in use in 16-bit images.")]
Background = Annotated[str, typer.Option(help='The colour behind transparent parts; "none" drops alpha.')]


def decoding(bits: int | None, background: str) -> dict[str, Any]:
    colour = int(background) if background.isdecimal() else background
    return {"bits": bits, "background": None if background.lower() == "none" else colour}
