"""The base of all estimators: a schema, a network, and their serialization."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from widefit.certificates.certificate import Certificate
from widefit.data.schema import Schema
from widefit.data.table import to_table
from widefit.network.network import Network
from widefit.serialization.container import write_tree
from widefit.serialization.network import read_network, read_schema, write_network, write_schema
from widefit.serialization.parameters import read_parameters, write_parameters
from widefit.utils import validation
from widefit.utils.arrays import Array
from widefit.utils.device import HOST, Device, resolve_device
from widefit.utils.files import PathLike
from widefit.utils.parallel import SERIAL_POOL, WorkerPool, open_worker_pool
from widefit.utils.saved_tree import Tree

EstimatorReader = Callable[[Tree], Any]  # reconstructs the estimator that a tree describes

_MAX_SERIAL_ROW_COUNT = 16  # for so few rows, setting thread limits takes longer than the prediction


def resolve_option[Option](name: str, value: Any, option_type: type, options: Mapping[str, Option]) -> Option:
    """Return a parameter's `value` if it is an `option_type`, and otherwise the entry of `options` that it names."""
    return (
        cast(Option, value)
        if isinstance(value, option_type)
        else options[validation.check_choice(name, value, options)]
    )


class NetworkEstimator(BaseEstimator):  # type: ignore[misc]
    """An estimator whose fitted state is a schema and a network."""

    _saved_name: ClassVar[str]  # identifies the class in a model file
    n_jobs: int | None
    schema_: Schema
    network_: Network
    certificate_: Certificate  # only on a snapshot that `Monitored` certified

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _set_network(self, schema: Schema, network: Network) -> None:
        self._set_schema(schema)
        self.network_, self.n_units_ = network, network.unit_count

    def _set_schema(self, schema: Schema) -> None:
        self.schema_, self.n_features_in_ = schema, len(schema.columns)
        if schema.has_names:
            self.feature_names_in_ = np.array(schema.column_names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _check_fitted(self) -> None:
        if not hasattr(self, "network_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")

    def _open_worker_pool(self, device: Device = HOST) -> AbstractContextManager[WorkerPool]:
        return open_worker_pool(validation.check_n_jobs(self.n_jobs), device)

    def _evaluate_network(self, method: Callable[[Network, Array, WorkerPool], Array], X: Any) -> Array:
        """Encode the table `X`, and apply `method` to the network and the encoded rows."""
        self._check_fitted()
        encoded = self.schema_.encode_table(to_table(X), type(self).__name__)
        if encoded.shape[0] <= _MAX_SERIAL_ROW_COUNT:
            return method(self.network_, encoded, SERIAL_POOL)
        with self._open_worker_pool(resolve_device(getattr(self, "device", "cpu"))) as workers:
            return method(self.network_, encoded, workers)

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file, which `widefit.load` reads.

        Parameters
        ----------
        path : str or path-like
            An existing file is replaced atomically, so a failure leaves it unchanged.

        Raises
        ------
        InputError
            If the model is an unpruned copy from `prune` whose centers are training rows.
        """
        write_tree(path, self._to_tree())

    def _to_tree(self) -> Tree:
        self._check_fitted()
        return write_parameters(self._saved_name, self.get_params(deep=False)) | {
            "schema": write_schema(self.schema_),
            "network": write_network(self.network_),
            "fitted": self._write_fitted(),
            "state": self._write_state(),
            "certificate": self.certificate_.to_dict() if hasattr(self, "certificate_") else None,
        }

    @classmethod
    def _from_tree(cls, tree: Tree, read_estimator: EstimatorReader) -> Self:
        model = cls(**read_parameters(tree))
        model._restore_state(read_schema(tree["schema"]), tree)
        if tree["certificate"]:
            model.certificate_ = Certificate.from_dict(tree["certificate"])
        return model

    def _restore_state(self, schema: Schema, tree: Tree) -> None:
        self._set_network(schema, read_network(tree["network"], len(schema.columns)))
        self._read_fitted(tree["fitted"])

    def _write_state(self) -> Tree | None:
        """Serialize the state that incremental learning needs to resume."""
        return None

    def _write_fitted(self) -> Tree:
        """Serialize the fitted attributes other than the schema and the network."""
        raise NotImplementedError

    def _read_fitted(self, tree: Tree) -> None:
        """Restore what `_write_fitted` serialized."""
        raise NotImplementedError
