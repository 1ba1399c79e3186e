"""PNG files of masks and depth. Pillow tries every filter on every row, which would be a fifth of `render`'s time."""

import struct
import zlib

import numpy as np

_UP_FILTER = 2


def grey_png(pixels: np.ndarray) -> bytes:
    """From [rows, columns] of 8 or 16 bits."""
    height, width = pixels.shape
    rows = pixels.astype(pixels.dtype.newbyteorder(">"), copy=False).view(np.uint8)
    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[0, 1:] = _UP_FILTER, rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    chunks = (
        b"IHDR" + struct.pack(">IIBxxxx", width, height, 8 * pixels.itemsize),
        b"IDAT" + packer.compress(filtered.data) + packer.flush(),
        b"IEND",
    )
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
