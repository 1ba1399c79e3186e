"""Several scenes on one image."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw


def write_contact_sheet(path: Path, images: Sequence[np.ndarray], captions: Sequence[str], columns: int = 4) -> None:
    height, width, _ = images[0].shape
    sheet = Image.new("RGB", (width * min(columns, len(images)), height * -(-len(images) // columns)), "white")
    for index, (image, caption) in enumerate(zip(images, captions, strict=True)):
        left, top = width * (index % columns), height * (index // columns)
        sheet.paste(Image.fromarray(image), (left, top))
        ImageDraw.Draw(sheet).text(
            (left + 8, top + 6), caption, "black", font_size=14, stroke_width=2, stroke_fill="white"
        )
    sheet.save(path, "png", compress_level=3)
