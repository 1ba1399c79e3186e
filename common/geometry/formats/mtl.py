"""The statements of an MTL material that tinyobjloader does not pass on: texture options, and what is left unsaid."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

import numpy as np
import tinyobjloader
from PIL import Image

from common.geometry.materials import Material, Wrap, phong_roughness, texture_tint

_REFLECTING = (3, 5, 8)
"""The `illum` models of a mirror-like surface. Blender writes a metal as the first, with its metalness in `Ka`."""


class MtlMaterial:
    """One `newmtl` block, from the text of all the libraries and tinyobjloader's reading of it."""

    def __init__(self, parsed: tinyobjloader.material_t, block: str) -> None:
        self._parsed = parsed
        self._statements = {key.lower(): rest for key, rest in re.findall(r"\n(\w+) +(.*)", block)}

    def mapped(self, uv: np.ndarray) -> np.ndarray:
        """UVs with the scale (`-s`) and the offset (`-o`) of the diffuse texture applied."""
        return uv * self._option("s", 1.0) + self._option("o", 0.0)

    def material(self, image: Callable[[str], Image.Image | None], is_opaque: bool) -> Material:
        parsed, stated = self._parsed, self._statements
        colour = np.array(parsed.diffuse) / (255 if max(parsed.diffuse) > 2 else 1) if "kd" in stated else None
        wrap: Wrap = "clamp" if re.search(r"-clamp +on", stated.get("map_kd", "")) else "repeat"
        metallic = parsed.metallic if "pm" in stated else None
        if metallic is None and parsed.illum in _REFLECTING:
            metallic = float(np.mean(parsed.ambient)) or 1.0
        shininess = parsed.shininess if any(parsed.specular) else 0.0
        texture: dict[str, Any] = {"baseColorTexture": image(parsed.diffuse_texname)} if parsed.diffuse_texname else {}
        return Material(
            texture_tint(colour) if texture else colour,
            1.0 if is_opaque else parsed.dissolve,
            alpha_image=image(parsed.alpha_texname),
            wrap=(wrap, wrap),
            name=unquote(parsed.name),
            metallicFactor=metallic,
            roughnessFactor=parsed.roughness if "pr" in stated else phong_roughness(shininess),
            **texture,
        )

    def _option(self, letter: str, default: float) -> list[float]:
        found = re.search(rf"(?:^| )-{letter}((?: +[-+]?[\d.]+(?:[eE][-+]?\d+)?(?= ))+)", self._texture_line)
        return [*map(float, found[1].split() if found else ()), default, default][:2]

    @property
    def _texture_line(self) -> str:
        return self._statements.get("map_kd") or self._statements.get("map_d", "")
