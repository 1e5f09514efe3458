"""Import of optional dependencies."""

from importlib import import_module
from typing import Any

from widefit.utils.errors import InputError


def import_optional_dependency(module_name: str, extra: str, feature: str) -> Any:
    """Import and return a module, or raise `InputError` with the command that installs it.

    Parameters
    ----------
    module_name : str
        Absolute name of the module, such as "matplotlib.figure".
    extra : str
        The extra of widefit that provides the module.
    feature : str
        What requires the module, as the subject of the error message, such as "--plot".
    """
    try:
        return import_module(module_name)
    except ImportError as error:
        package = module_name.partition(".")[0]
        raise InputError(f"{feature} requires {package}. Install it with: pip install 'widefit[{extra}]'") from error
