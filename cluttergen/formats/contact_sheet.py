"""Several scenes on one image."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw


def write_contact_sheet(path: Path, pictures: Sequence[np.ndarray], captions: Sequence[str], columns: int = 4) -> None:
    height, width, _ = pictures[0].shape
    sheet = Image.new("RGB", (width * min(columns, len(pictures)), height * -(-len(pictures) // columns)), "white")
    for index, (picture, caption) in enumerate(zip(pictures, captions, strict=True)):
        left, top = width * (index % columns), height * (index // columns)
        sheet.paste(Image.fromarray(picture), (left, top))
        ImageDraw.Draw(sheet).text((left + 8, top + 6), caption, "black", font_size=14)
    sheet.save(path)
