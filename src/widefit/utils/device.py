"""Array placement: NumPy arrays on the host, or PyTorch tensors on a device.

Matrices with one row or column per unit stay on the device. All smaller arrays stay on the host.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from widefit.utils.arrays import Array
from widefit.utils.errors import InputError
from widefit.utils.optional import import_optional_dependency
from widefit.utils.validation import create_parameter_error

MIN_DEVICE_VALUES = 2**25  # rows times units


@dataclass(frozen=True)
class Device:
    """The location of large matrices."""

    name: str | None = None  # PyTorch device name, or None for NumPy

    @property
    def tile_scale(self) -> int:
        """Tile size as a multiple of the size that fits a CPU cache."""
        return 8 if self.name else 1

    def select_for_size(self, kernel_value_count: float) -> "Device":
        """Return this device, or the host if the computation is too small to amortize transfers and kernel launches."""
        return self if kernel_value_count >= MIN_DEVICE_VALUES else HOST

    def transfer_array(self, array: Array) -> Any:
        """Copy a NumPy array to this device. A tensor, or any array if this is the host, is returned unchanged."""
        if self.name is None or is_tensor(array):
            return array
        import torch

        return torch.tensor(np.require(array, requirements="C"), device=self.name)

    def create_zeros(self, *shape: int) -> Any:
        """Return float64 zeros on this device."""
        if self.name is None:
            return np.zeros(shape)
        import torch

        return torch.zeros(shape, dtype=torch.float64, device=self.name)


HOST = Device()


def resolve_device(name: Any) -> Device:
    """Validate the `device` parameter. "torch:cpu" runs the tensor code on the CPU, for tests."""
    if str(name) == "cpu":
        return HOST
    if not (match := re.fullmatch(r"torch:cpu|cuda(?::(\d+))?", str(name))):
        raise create_parameter_error("device", name, "'cpu', 'cuda', or 'cuda:N' for the GPU with index N")
    torch = import_optional_dependency("torch", "gpu", f"device={name!r}")
    import_optional_dependency("array_api_compat", "gpu", f"device={name!r}")
    if match[0] != "torch:cpu" and int(match[1] or 0) >= (gpu_count := torch.cuda.device_count()):
        raise InputError(
            f"device={name!r} is absent: PyTorch {torch.__version__} sees {gpu_count} GPUs. Use device='cpu'."
        )
    return Device(match[0].removeprefix("torch:"))


def is_tensor(array: Any) -> bool:
    """Return whether `array` is a PyTorch tensor, without importing PyTorch."""
    return hasattr(array, "detach")


def to_numpy(array: Any) -> Array:
    """Convert a tensor to a NumPy array on the host. Other arrays are returned unchanged."""
    host_array: Array = array.detach().cpu().numpy() if is_tensor(array) else array
    return host_array


def to_same_device(reference: Any, array: Any) -> Any:
    """Return `array` on the device of `reference`."""
    if is_tensor(reference) == is_tensor(array):
        return array
    return Device(str(reference.device)).transfer_array(array) if is_tensor(reference) else to_numpy(array)


def get_array_namespace(array: Any) -> Any:
    """Return the array API namespace of `array`."""
    if not is_tensor(array):
        return array.__array_namespace__()
    from array_api_compat import array_namespace

    return array_namespace(array)
