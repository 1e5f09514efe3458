"""Table file reading and writing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from widefit.io.output_paths import check_output_path

__all__ = ["check_output_path"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'widefit.io' has no attribute {name!r}")
    return getattr(import_module("widefit.io.output_paths"), name)
