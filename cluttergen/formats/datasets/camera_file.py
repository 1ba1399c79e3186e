"""The camera.json in which users describe their own camera, in BOP's keys."""

from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, field_validator, model_validator
from scipy.spatial.transform import Rotation

from cluttergen.config.dataset import DatasetConfig, Side
from cluttergen.config.json_files import JsonModel
from common.cli.settings import Positive, flag
from common.errors import UserError
from common.graphics.camera import Camera
from common.storage.files import user_path

_FOCAL_SHARE = 0.96
"""The default focal length, over the image's longer side, which then spans 55°."""
_LEAST_FOCAL_SHARE = 0.1
_ROUNDING = 0.01


class CameraFile(JsonModel):
    """A key that would change the image and that the renderer lacks, such as a lens's distortion, is refused."""

    allows_other_data: ClassVar[bool] = False

    fx: Positive
    fy: Positive
    cx: float
    cy: float
    width: Side
    height: Side
    depth_scale: Positive | None = None
    """Ignored, since a dataset states its own."""
    cam_R_w2c: Annotated[list[float], Field(min_length=9, max_length=9)] | None = None
    cam_t_w2c: Annotated[list[float], Field(min_length=3, max_length=3)] | None = None
    """In millimetres."""

    @classmethod
    def of_job(cls, job: DatasetConfig) -> Self:
        if job.camera is None:
            return cls.default(job.width or 640, job.height or 480)
        file = cls.read(user_path(job.camera))
        for name in ("width", "height"):
            if getattr(job, name) not in (None, getattr(file, name)):
                raise UserError(f"{job.camera} has a {name} of {getattr(file, name)}; leave out {flag(name)}")
        return file

    @classmethod
    def default(cls, width: int, height: int) -> Self:
        camera = Camera.centred(width, height, round(_FOCAL_SHARE * max(width, height), 3))
        return cls(**{name: getattr(camera, name) for name in Camera._fields[:6]})

    @property
    def intrinsics(self) -> dict[str, Any]:
        return self.model_dump(include=set(Camera._fields))

    @property
    def pose(self) -> list[float] | None:
        return self.cam_R_w2c and self.cam_t_w2c and self.cam_R_w2c + self.cam_t_w2c

    @property
    def camera(self) -> Camera:
        if self.pose is None:
            return Camera(**self.intrinsics)
        turn = Rotation.from_matrix(np.reshape(self.pose[:9], (3, 3))).as_matrix()
        return Camera(**self.intrinsics, position=-turn.T @ self.pose[9:] / 1000, camera_from_world=turn)

    @field_validator("cam_R_w2c", "cam_t_w2c", mode="before")
    @classmethod
    def _flattened(cls, rows: Any) -> Any:
        is_nested = isinstance(rows, list) and all(isinstance(row, list) for row in rows)
        return [value for row in rows for value in row] if is_nested else rows

    @field_validator("cam_R_w2c")
    @classmethod
    def _is_a_rotation(cls, values: list[float] | None) -> list[float] | None:
        turn = np.reshape(values or np.eye(3), (3, 3))
        if np.abs(turn @ turn.T - np.eye(3)).max() > _ROUNDING or np.linalg.det(turn) < 0:
            raise ValueError("it is no rotation: straight down, for example, is 1, 0, 0, 0, -1, 0, 0, 0, -1")
        return values

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.cam_R_w2c is None) != (self.cam_t_w2c is None):
            raise ValueError("a fixed pose needs both cam_R_w2c and cam_t_w2c")
        if min(self.fx / self.width, self.fy / self.height) < _LEAST_FOCAL_SHARE:
            raise ValueError("fx and fy are too small to be in pixels")
        if not (1 <= self.cx < self.width and 1 <= self.cy < self.height):
            raise ValueError("cx and cy must be in pixels, and within this width and height")
        return self
