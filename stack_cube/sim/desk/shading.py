"""Small images of many desks at once, from the depth buffer in `common.graphics`.

Training draws a new desk for nearly every image, so the shading is flat and the table is a procedural plane. The
renderer of `common.graphics`, with its textures, ambient occlusion and glossy reflections, takes many times as long.
"""

from typing import NamedTuple

import numba
import numpy as np

from common.graphics.rasterizer import draw, edge, project

_compiled = numba.njit(cache=True, fastmath=True, error_model="numpy")
_NEAR_M = 0.012
_SHADOW_PIXELS, _SHADOW_HALF_HEIGHT, _SHADOW_BIAS = 128, 0.27, 1.009


class Appearance(NamedTuple):
    """The appearance of N scenes. Colours are display values from 0 to 1."""

    colours: np.ndarray
    """[N, materials, 4]: a colour, and how much it varies from face to face."""
    lamp: np.ndarray
    """[N, 4, 4]: the pose, as a camera's, of the lamp that casts shadows."""
    light: np.ndarray
    """[N, 8]: the ambient light, the lamp's strength, its shadow's depth and its gloss; a fill light's vector; and the
    strength of a light at the camera."""
    table: np.ndarray
    """[N, 4]: its lowest and highest x, then y."""
    palettes: np.ndarray
    """[N, 2, 3, 3]: three colours of the table, and three of the room."""
    layers: np.ndarray
    """[N, 2, 2, 7]: the two patterns that mix each palette: a pattern's index, and an affine map into it."""
    webcams: np.ndarray
    """[N, 2, 9]: each camera's gains for red, green and blue, gamma, black level, saturation, vignette, blur, noise."""


@_compiled
def render(
    mesh: tuple[np.ndarray, np.ndarray, np.ndarray],
    bodies: np.ndarray,
    cameras: np.ndarray,
    half_heights: np.ndarray,
    appearance: Appearance,
    patterns: np.ndarray,
    noise: np.ndarray,
    noise_starts: np.ndarray,
    size: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Draw [N, 2, size, size, 3] bytes, and count the pixels [N, 2, bodies] that each body covers.

    `mesh` is triangles [T, 3, 3], with the body and the material of each. `bodies` [N, bodies, 4, 4] may scale them.
    `cameras` are poses [N, 2, 4, 4].
    """
    images = np.empty((len(bodies), 2, size, size, 3), np.uint8)
    areas = np.zeros((len(bodies), 2, bodies.shape[1]), np.float32)
    radiance, scratch = np.empty((size, size, 3), np.float32), np.empty((size, size, 3), np.float32)
    # Four samples to a pixel, since a webcam's image is scaled down.
    inverse_depth, faces = np.empty((2 * size, 2 * size), np.float32), np.empty((2 * size, 2 * size), np.int32)
    shadow = np.empty((_SHADOW_PIXELS, _SHADOW_PIXELS), np.float32)
    unused = np.empty((_SHADOW_PIXELS, _SHADOW_PIXELS), np.int32)
    for scene in range(len(bodies)):
        triangles = _placed(mesh[0], mesh[1], bodies[scene])
        _rasterize(triangles, appearance.lamp[scene], _SHADOW_HALF_HEIGHT, shadow, unused)
        for view in range(2):
            camera, half_height = cameras[scene, view], half_heights[scene, view]
            _rasterize(triangles, camera, half_height, inverse_depth, faces)
            for face in faces[::2, ::2].ravel():
                if face >= 0:
                    areas[scene, view, mesh[1][face]] += 1
            shades = _face_shades(triangles, mesh[2], camera, appearance, scene, noise)
            _shade(radiance, inverse_depth, faces, shades, shadow, camera, half_height, appearance, scene, patterns)
            _apply_camera_response(
                images[scene, view],
                radiance,
                scratch,
                appearance.webcams[scene, view],
                noise,
                noise_starts[scene, view],
            )
    return images, areas


@_compiled
def _placed(triangles: np.ndarray, owners: np.ndarray, bodies: np.ndarray) -> np.ndarray:
    placed = np.empty_like(triangles)
    for face in range(len(triangles)):
        body = owners[face]
        for corner in range(3):
            x, y, z = triangles[face, corner, 0], triangles[face, corner, 1], triangles[face, corner, 2]
            for row in range(3):
                turned = bodies[body, row, 0] * x + bodies[body, row, 1] * y + bodies[body, row, 2] * z
                placed[face, corner, row] = turned + bodies[body, row, 3]
    return placed


@numba.njit(inline="always")
def _in_frame(pose: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    x, y, z = x - pose[0, 3], y - pose[1, 3], z - pose[2, 3]
    return (
        pose[0, 0] * x + pose[1, 0] * y + pose[2, 0] * z,
        pose[0, 1] * x + pose[1, 1] * y + pose[2, 1] * z,
        pose[0, 2] * x + pose[1, 2] * y + pose[2, 2] * z,
    )


@_compiled
def _rasterize(
    triangles: np.ndarray, camera: np.ndarray, half_height: float, inverse_depth: np.ndarray, faces: np.ndarray
) -> None:
    """Fill in a square image from a camera's pose and the tangent of half its field of view."""
    focal, middle, projection = len(faces) / 2 / half_height, (len(faces) - 1) / 2, np.zeros((3, 4))
    for row in range(3):
        for axis in range(3):
            projection[row, axis] = (
                camera[axis, 2] if row == 2 else focal * camera[axis, row] + middle * camera[axis, 2]
            )
            projection[row, 3] -= projection[row, axis] * camera[axis, 3]
    corners = np.arange(3 * len(triangles), dtype=np.int32).reshape(-1, 3)
    draw(project(triangles.reshape(-1, 3), projection), corners, 0, 0, _NEAR_M, True, inverse_depth, faces)


@_compiled
def _face_shades(
    triangles: np.ndarray,
    materials: np.ndarray,
    camera: np.ndarray,
    appearance: Appearance,
    scene: int,
    noise: np.ndarray,
) -> np.ndarray:
    """[T, 2, 3]: each face's colour without the lamp, and what the lamp adds."""
    shades, sides = np.empty((len(triangles), 2, 3), np.float32), np.empty((2, 3), np.float32)
    light, lamp, colours = appearance.light[scene], appearance.lamp[scene], appearance.colours[scene]
    halfway = -(lamp[:3, 2] + camera[:3, 2])
    halfway /= np.sqrt((halfway**2).sum()) + np.float32(1e-6)
    for face in range(len(triangles)):
        for axis in range(3):
            sides[0, axis] = triangles[face, 1, axis] - triangles[face, 0, axis]
            sides[1, axis] = triangles[face, 2, axis] - triangles[face, 0, axis]
        x, y, z = edge(sides, 0, 1)
        length = np.sqrt(x * x + y * y + z * z) + 1e-20
        x, y, z = x / length, y / length, z / length
        diffuse = light[0] + max(x * light[4] + y * light[5] + z * light[6], 0)
        diffuse += light[7] * max(-(x * camera[0, 2] + y * camera[1, 2] + z * camera[2, 2]), 0)
        direct = light[1] * max(-(x * lamp[0, 2] + y * lamp[1, 2] + z * lamp[2, 2]), 0)
        gloss = light[3] * max(x * halfway[0] + y * halfway[1] + z * halfway[2], 0) ** 8
        variation = 1 + colours[materials[face], 3] * noise[face + int(1000 * light[0])]
        for channel in range(3):
            colour = colours[materials[face], channel] * variation
            shades[face, 0, channel], shades[face, 1, channel] = colour * diffuse, colour * direct + gloss
    return shades


@numba.njit(inline="always")
def _pattern(patterns: np.ndarray, layers: np.ndarray, surface: int, layer: int, x: float, y: float) -> float:
    """A bilinear sample of a pattern that repeats. Its side is a power of two."""
    side, index = patterns.shape[1], np.uint32(layers[surface, layer, 0])
    u = side * (layers[surface, layer, 1] * x + layers[surface, layer, 2] * y + layers[surface, layer, 3])
    v = side * (layers[surface, layer, 4] * x + layers[surface, layer, 5] * y + layers[surface, layer, 6])
    column, row = int(np.floor(u)), int(np.floor(v))
    left, right = np.uint32(column & (side - 1)), np.uint32((column + 1) & (side - 1))
    top, bottom = np.uint32(row & (side - 1)), np.uint32((row + 1) & (side - 1))
    upper = patterns[index, top, left] + (u - column) * (patterns[index, top, right] - patterns[index, top, left])
    lower = patterns[index, bottom, left] * (1 - u + column) + (u - column) * patterns[index, bottom, right]
    return upper + (v - row) * (lower - upper)


@numba.njit(inline="always")
def _is_shadowed(shadow: np.ndarray, lamp: np.ndarray, x: float, y: float, z: float) -> bool:
    x, y, z = _in_frame(lamp, x, y, z)
    scale = _SHADOW_PIXELS / 2 / _SHADOW_HALF_HEIGHT / z
    column, row = _SHADOW_PIXELS / 2 + scale * x, _SHADOW_PIXELS / 2 + scale * y
    inside = z > 0 and min(row, column) >= 0 and max(row, column) < _SHADOW_PIXELS
    return inside and shadow[np.uint32(row), np.uint32(column)] * z > _SHADOW_BIAS


@_compiled
def _shade(
    radiance: np.ndarray,
    inverse_depth: np.ndarray,
    faces: np.ndarray,
    shades: np.ndarray,
    shadow: np.ndarray,
    camera: np.ndarray,
    half_height: float,
    appearance: Appearance,
    scene: int,
    patterns: np.ndarray,
) -> None:
    """Average each pixel's samples. Where they hit no face, they see the table or the room behind it."""
    size, light, lamp, table = len(radiance), appearance.light[scene], appearance.lamp[scene], appearance.table[scene]
    palettes, layers = appearance.palettes[scene], appearance.layers[scene]
    table_diffuse = light[0] + max(light[6], 0) + light[7] * max(-camera[2, 2], 0)
    for row in range(size):
        v = half_height * ((2 * row + 1) / size - 1)
        for column in range(size):
            u = half_height * ((2 * column + 1) / size - 1)
            dx = camera[0, 0] * u + camera[0, 1] * v + camera[0, 2]
            dy = camera[1, 0] * u + camera[1, 1] * v + camera[1, 2]
            dz = camera[2, 0] * u + camera[2, 1] * v + camera[2, 2]
            red = green = blue = uncovered = 0.0
            lit = -1.0
            for sample in range(4):
                i, j = np.uint32(2 * row + (sample >> 1)), np.uint32(2 * column + (sample & 1))
                if faces[i, j] < 0:
                    uncovered += 1
                    continue
                if lit < 0:
                    depth = 1 / inverse_depth[i, j]
                    x, y, z = camera[0, 3] + depth * dx, camera[1, 3] + depth * dy, camera[2, 3] + depth * dz
                    lit = 1 - light[2] * _is_shadowed(shadow, lamp, x, y, z)
                face = np.uint32(faces[i, j])
                red += shades[face, 0, 0] + lit * shades[face, 1, 0]
                green += shades[face, 0, 1] + lit * shades[face, 1, 1]
                blue += shades[face, 0, 2] + lit * shades[face, 1, 2]
            if uncovered:
                depth = camera[2, 3] / max(-dz, 1e-6)
                x, y, surface = camera[0, 3] + depth * dx, camera[1, 3] + depth * dy, 0
                if dz < 0 and table[0] < x < table[1] and table[2] < y < table[3]:
                    lit = 1 - light[2] * _is_shadowed(shadow, lamp, x, y, 0.0)
                    uncovered *= table_diffuse - lit * light[1] * lamp[2, 2]
                else:
                    x, y, surface = 0.5 * (dx + dy), 0.5 * dz + 0.2 * (dx - dy), 1
                first, second = (
                    _pattern(patterns, layers, surface, 0, x, y),
                    _pattern(patterns, layers, surface, 1, x, y),
                )
                w0, w1, w2 = (
                    uncovered * (1 - first) * (1 - second),
                    uncovered * first * (1 - second),
                    uncovered * second,
                )
                red += w0 * palettes[surface, 0, 0] + w1 * palettes[surface, 1, 0] + w2 * palettes[surface, 2, 0]
                green += w0 * palettes[surface, 0, 1] + w1 * palettes[surface, 1, 1] + w2 * palettes[surface, 2, 1]
                blue += w0 * palettes[surface, 0, 2] + w1 * palettes[surface, 1, 2] + w2 * palettes[surface, 2, 2]
            radiance[row, column, 0], radiance[row, column, 1], radiance[row, column, 2] = red / 4, green / 4, blue / 4


@_compiled
def _apply_camera_response(
    image: np.ndarray, radiance: np.ndarray, scratch: np.ndarray, webcam: np.ndarray, noise: np.ndarray, start: int
) -> None:
    """Do to the light what a webcam does."""
    size = len(image)
    gamma, black, saturation, vignette, blur, grain = webcam[3], webcam[4], webcam[5], webcam[6], webcam[7], webcam[8]
    curve = (255 * (black + (1 - black) * (np.arange(256) / 255) ** gamma)).astype(np.float32)
    for _ in range(1 + (blur > 0.25)):
        side_weight = blur if blur <= 0.25 else blur / 2
        _blur(scratch.ravel(), radiance.ravel(), 3 * size, side_weight)
        for row in range(size):
            _blur(radiance[row].ravel(), scratch[row].ravel(), 3, side_weight)
    for row in range(size):
        for column in range(size):
            gain = 255 * (1 - vignette * ((row / size - 0.5) ** 2 + (column / size - 0.5) ** 2))
            grey = (radiance[row, column, 0] + radiance[row, column, 1] + radiance[row, column, 2]) / 3
            for channel in range(3):
                level = gain * webcam[channel] * (grey + saturation * (radiance[row, column, channel] - grey))
                value = curve[np.uint32(min(max(level, 0), 255))] + grain * noise[np.uint32(start)]
                image[row, column, channel] = np.uint8(min(max(value + 0.5, 0), 255))
                start += 1


@_compiled
def _blur(target: np.ndarray, source: np.ndarray, stride: int, side_weight: float) -> None:
    side, middle = np.float32(side_weight), np.float32(1 - 2 * side_weight)
    before, here, after, inner = source[: -2 * stride], source[stride:], source[2 * stride :], target[stride:]
    for index in range(stride):
        target[index], target[-1 - index] = source[index], source[-1 - index]
    for index in range(len(before)):
        inner[index] = middle * here[index] + side * (before[index] + after[index])
