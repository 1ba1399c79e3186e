"""Damaged and oversized recordings."""

import io

import numpy as np
import pytest

from tactile_explorer import classify
from tactile_explorer.recordings import read_grid

GRID = np.full((60, 60), 255, np.uint8)


def saved(save, *arrays):
    save(buffer := io.BytesIO(), *arrays)
    return buffer.getvalue()


def header(shape):
    return saved(np.lib.format.write_array_header_1_0, {"descr": "|u1", "fortran_order": False, "shape": shape})


DAMAGED = {
    "empty.npy": b"",
    "cut.npy": saved(np.save, GRID)[:-1],
    "cut_header.npy": saved(np.save, GRID)[:40],
    "open_bracket.npy": saved(np.save, GRID).replace(b"60)", b"60("),
    "claims_a_petabyte.npy": header((10**5,) * 3),
    "overflows.npy": header((10**30, 60)),
    "pickle.npy": saved(np.save, np.array([{}])),
    "whole.npz": saved(np.savez, GRID),
    "cut.npz": saved(np.savez, GRID)[:100],
    "zip.npy": b"PK\x03\x04",
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_file_is_named(tmp_path, mistake, name):
    (tmp_path / name).write_bytes(DAMAGED[name])
    assert f"{name} is cut off or is not a plain NumPy array" in mistake(classify.main, "--json", tmp_path / name)


def test_a_huge_array_is_not_read_whole(tmp_path, mistake):
    """Both files are sparse, and take no room on the disk."""
    np.lib.format.open_memmap(tmp_path / "long.npy", "w+", np.uint8, (10**7, 60, 60))[-1] = GRID
    assert np.array_equal(read_grid(tmp_path / "long.npy"), GRID)
    np.lib.format.open_memmap(tmp_path / "wide.npy", "w+", np.uint8, (200_000, 200_000))
    assert "at most 1000 cells" in mistake(classify.main, tmp_path / "wide.npy")
