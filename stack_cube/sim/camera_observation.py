"""An observation with images, which ManiSkill's wrappers can read."""

from collections import OrderedDict
from typing import Any

_SUFFIX = "_rgb"


class CameraObservation(dict[str, Any]):
    """A flat dict of tensors that also answers to ManiSkill's nested `sensor_data`, without listing that key.

    `FlattenRGBDObservationWrapper` pops `sensor_data`, deletes `sensor_param`, and takes what is left for the state.
    """

    def __missing__(self, key: str) -> dict[str, dict[str, Any]]:
        if key != "sensor_data":
            raise KeyError(key)
        return {name.removesuffix(_SUFFIX): {"rgb": image} for name, image in self.items() if name.endswith(_SUFFIX)}

    def pop(self, key: str, *default: Any) -> Any:
        if key != "sensor_data" or key in self:
            return super().pop(key, *default)
        return {camera: {"rgb": self.pop(camera + _SUFFIX)} for camera in self[key]}

    def __delitem__(self, key: str) -> None:
        if key != "sensor_param" or key in self:
            super().__delitem__(key)

    def __reduce__(self) -> Any:
        """Pickle as an `OrderedDict`, which `torch.load` and programs without this package can open."""
        return OrderedDict, (), None, None, iter(self.items())
