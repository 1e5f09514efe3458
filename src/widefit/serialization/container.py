"""The container of a model file: a tree of JSON values and arrays, in safetensors, with a checksum."""

import hashlib
import json
import os
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from widefit.utils.arrays import Array
from widefit.utils.errors import ModelFileError
from widefit.utils.files import PathLike, open_atomic_writer

FORMAT_VERSION = 2
_METADATA_KEY = "widefit"  # one key, because safetensors writes several in a nondeterministic order


def _compute_checksum(text: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.ravel().data)
    return digest.hexdigest()


def write_tree(path: PathLike, tree: dict[str, Any]) -> None:
    """Write a tree of JSON values and arrays to `path` atomically."""
    arrays: dict[str, Array] = {}
    names: dict[int, str] = {}  # by identity, so that an array used by several banks is stored once

    def encode_value(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"A model file cannot hold a {type(value).__name__}.")
        name = names.setdefault(id(value), str(len(names)))
        arrays[name] = np.asarray(value, order="C")  # safetensors ignores strides
        return {"$array": name}

    text = json.dumps(tree, default=encode_value)
    header = {"format": FORMAT_VERSION, "sha256": _compute_checksum(text, arrays), "tree": text}
    with open_atomic_writer(path) as stream:
        stream.write(safetensors.numpy.save(arrays, {_METADATA_KEY: json.dumps(header)}))


def read_tree(path: PathLike) -> Any:
    """Read the tree in `path`. Raises `ModelFileError` for a wrong checksum or a newer format version."""
    file_name = os.fspath(path)
    open(file_name, "rb").close()  # raises the standard OSError for a missing or unreadable file
    try:
        with safetensors.safe_open(file_name, "np") as file:
            header = json.loads(file.metadata()[_METADATA_KEY])
            if header["format"] > FORMAT_VERSION:
                raise ModelFileError(
                    f"{file_name} has model format {header['format']}, and this widefit reads up to {FORMAT_VERSION}. "
                    "Upgrade widefit."
                )
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        if header["format"] < 1 or header["sha256"] != _compute_checksum(header["tree"], arrays):
            raise ValueError("its checksum does not match")
        return json.loads(header["tree"], object_hook=lambda node: arrays[node["$array"]] if "$array" in node else node)
    except ModelFileError:
        raise
    except (safetensors.SafetensorError, ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise create_damaged_file_error(path, error) from error


def create_damaged_file_error(path: PathLike, cause: Exception) -> ModelFileError:
    """Create the error for a file whose reading or validation raised `cause`."""
    reason = f"missing or unknown key {cause}" if isinstance(cause, KeyError) else cause
    return ModelFileError(
        f"{os.fspath(path)} is damaged or is not a widefit model ({reason}). Copy it again, or fit the model again."
    )
