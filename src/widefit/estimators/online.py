"""The base of the online estimators."""

import copy
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np

from widefit.data import online_schema
from widefit.data.fingerprints import ExactRowHashes
from widefit.data.hashing import compute_row_hashes
from widefit.data.schema import Schema
from widefit.data.table import Table
from widefit.estimators.base import NetworkEstimator, resolve_option
from widefit.estimators.batch import BatchEstimator, draw_seed
from widefit.inspection.importance import compute_importances
from widefit.network.network import Network
from widefit.network.units.specs import UNIT_SPECS, UnitSpec
from widefit.online.controller import StreamController
from widefit.online.initialization import OPTIMIZERS, create_controller, create_residual_controller
from widefit.online.learner import OnlineOptimizer
from widefit.online.retraining import OnlineConfig, check_rls_unit_count
from widefit.online.rls import RecursiveLeastSquares
from widefit.online.window import WINDOW_SIZE
from widefit.serialization.calibration import read_exact_hashes, write_exact_hashes
from widefit.serialization.network import write_schema
from widefit.serialization.online import read_stream, write_stream
from widefit.utils import validation
from widefit.utils.arrays import Array, to_dense
from widefit.utils.errors import InputError, RowError
from widefit.utils.parallel import SERIAL_POOL, WorkerPool
from widefit.utils.saved_tree import Tree

Record = Mapping[Any, Any]

_MAX_SERIAL_ROW_COUNT = 256  # for so few rows, starting a thread takes longer than learning
_MIN_COPIED_ROW_COUNT = 1024  # a call with this many rows is long enough to be interrupted


def register_with_river(estimator_type: type, base_name: str) -> None:
    """Register a virtual subclass of `river.base.<base_name>`, which river's metrics require, if river is installed."""
    with suppress(ImportError):
        import river.base

        getattr(river.base, base_name).register(estimator_type)


def _check_numeric_inputs(schema: Schema, X: Array, expected_column_count: int) -> None:
    """Check the encoded rows `X` for user-supplied units, which take the columns without preprocessing."""
    hint = "User-supplied `units` require the same numeric columns in every row, with no missing values."
    if X.shape[1] != expected_column_count:
        raise InputError(f"Column {schema.column_names[-1]!r} is new. {hint}")
    for row_index, column_index in np.argwhere(np.isnan(X) | ~schema.is_plain_numeric)[:1]:
        name = schema.column_names[column_index]
        raise RowError(int(row_index), f"column {name!r} is missing or is not a plain number. {hint}")


class OnlineEstimator(NetworkEstimator):
    """The base of `OnlineRegressor` and `OnlineClassifier`, which delegates learning to a `StreamController`."""

    _controller: StreamController
    _is_initialized = False
    _supervised = True  # read by river
    _is_classification: bool
    target_names_: list[str]
    bookmark_: dict[str, Any]
    base_model_hashes_: ExactRowHashes | None = None

    def __init__(
        self,
        *,
        algorithm: Any = "rls",
        units: Any = "auto",
        n_units: int | str = "auto",
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.algorithm = algorithm
        self.units = units
        self.n_units = n_units
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _create_config(self) -> OnlineConfig:
        """Validate the parameters, and copy them so that later changes do not affect the stream."""
        optimizer = resolve_option("algorithm", self.algorithm, OnlineOptimizer, OPTIMIZERS)
        family = resolve_option("units", self.units, UnitSpec, UNIT_SPECS)
        unit_count = validation.check_positive_int_or_auto("n_units", self.n_units)
        if isinstance(optimizer, RecursiveLeastSquares):
            check_rls_unit_count(unit_count or 0)
        elif self.units == "distance":
            raise InputError(
                f"units='distance' requires algorithm='rls'; got algorithm={self.algorithm!r}. Use units='auto'."
            )
        optimizer.check_parameters(family)
        validation.check_n_jobs(self.n_jobs)
        return OnlineConfig(
            optimizer=copy.deepcopy(optimizer),
            family=copy.deepcopy(family),
            unit_count=unit_count,
            is_classification=self._is_classification,
            seed=draw_seed(self.random_state),
        )

    def _check_fitted(self) -> None:
        if not self._is_initialized:  # the base class's test would build the network
            super()._check_fitted()

    def _set_controller(self, schema: Schema, controller: StreamController) -> None:
        """Commit the result of a successful call."""
        if not self._is_initialized:
            self._is_initialized, self.bookmark_ = True, {}
            self._set_schema(schema)
        elif schema is not self.schema_:
            self._set_schema(schema)
        self._drop_certificate()
        self._controller = controller
        self._network_cache: dict[int, Network] = {}

    def _drop_certificate(self) -> None:
        if self.__dict__.pop("certificate_", None) is not None:
            warnings.warn("The model has learned more, so its certificate was dropped.", stacklevel=2)

    @property
    def n_rows_(self) -> int:
        """The number of rows learned so far."""
        return self._controller.window.row_count

    @property
    def n_stored_rows_(self) -> int:
        """The number of recent rows, with their targets, that the model and its file contain for retraining."""
        return min(self.n_rows_, WINDOW_SIZE)

    @property
    def input_sample_(self) -> Array:
        """The encoded inputs of the stored rows, oldest first, of shape (sample_count, column_count)."""
        window = self._controller.window
        return np.asarray(window.X[window.get_indices_since(0)])

    @property
    def training_hashes_(self) -> ExactRowHashes:
        """Hashes that recognize the stored rows. Their type is internal and may change."""
        window = self._controller.window
        Y = self._decode_targets(window.Y[window.get_indices_since(0)])
        return ExactRowHashes.from_hashes(compute_row_hashes(self.input_sample_, Y))

    def _decode_targets(self, Y: Array) -> Array:
        """Convert the controller's targets to the form in which rows are hashed."""
        return Y

    @property
    def network_(self) -> Network:  # type: ignore[override]
        """A snapshot of the current network. Its type is internal and may change."""
        if not self._is_initialized:
            raise AttributeError("network_")
        if self.n_rows_ not in self._network_cache:
            self._network_cache.clear()
            self._network_cache[self.n_rows_] = self._build_network()
        return self._network_cache[self.n_rows_]

    def _build_network(self) -> Network:
        return self._controller.build_network()

    @property
    def n_units_(self) -> int:  # type: ignore[override]
        """The number of nonlinear units in the current network, including potential functions at recent rows."""
        return self.network_.unit_count

    @property
    def feature_importances_(self) -> Array:
        """An estimate of each column's fraction of the variance of the outputs, of shape (column_count,).

        It is computed on the stored rows at each access. The values sum to 1, or are all 0 for a constant model.
        """
        self._check_fitted()
        if not self.n_rows_:
            return np.zeros(self.n_features_in_)
        X = np.random.default_rng(0).permutation(self.input_sample_)
        with self._open_worker_pool() as workers:
            return compute_importances(self.network_, X, workers)

    def _read_table(self, table: Table) -> tuple[Schema, Any]:
        """Encode a table, and return the schema that includes its new categories."""
        if self._is_initialized:
            schema = self.schema_
        elif table.row_count == 0:
            raise InputError("X has 0 rows, but the first call requires at least one.")
        else:
            empty_schema = Schema((), table.has_names, has_integer_labels=table.has_integer_labels)
            schema = online_schema.append_columns(empty_schema, table.column_names)
        return online_schema.encode_stream_table(schema, table, type(self).__name__)

    def _read_record(self, x: Record, can_add_columns: bool) -> tuple[Schema, Array]:
        """Encode one row. An error reports the row's position in the stream."""
        schema = self.schema_ if self._is_initialized else Schema((), True)
        try:  # `remap_row_errors` would add a microsecond to every row
            return online_schema.encode_stream_record(schema, x, can_add_columns)
        except RowError as error:
            raise RowError(getattr(self, "n_rows_", 0), error.message) from None

    def _prepare_controller(self, schema: Schema, X: Any, target_count: int) -> StreamController:
        """Return the controller that is to learn `X`. It is a copy if learning may fail or be interrupted."""
        if self._is_initialized:
            controller = self._controller
        else:
            controller = create_controller(self._create_config(), len(schema.columns), target_count)
        if controller.config.has_explicit_units:
            _check_numeric_inputs(schema, to_dense(X), controller.window.X.shape[1])
        if controller.is_warming_up or X.shape[0] >= _MIN_COPIED_ROW_COUNT or target_count > controller.target_count:
            return copy.deepcopy(controller)
        return controller

    def _learn_row(self, schema: Schema, X: Array, Y: Array) -> None:
        """Learn one encoded row on an initialized estimator. This is the fast path of `learn_one`."""
        controller = self._controller
        if controller.config.has_fixed_units:
            controller = self._prepare_controller(schema, X, 0)
        controller.predict_then_learn(X, Y, schema.columns)
        if controller is not self._controller or schema is not self.schema_ or "certificate_" in self.__dict__:
            self._set_controller(schema, controller)

    def _open_workers(self, row_count: int) -> AbstractContextManager[WorkerPool]:
        return nullcontext(SERIAL_POOL) if row_count <= _MAX_SERIAL_ROW_COUNT else self._open_worker_pool()

    def _learn_table(self, X: Any, y: Any) -> Array:
        """Implement `predict_then_learn`."""
        raise NotImplementedError

    def predict_then_learn(self, X: Any, y: Any) -> Array:
        """Predict each row and then learn from it, in order (prequential evaluation).

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (row_count, column_count)
            Numbers, text, booleans or dates, in any units. Values may be missing.
        y : array-like of shape (row_count,) or (row_count, target_count)
            Numeric targets, or for a classifier, one label per row.

        Returns
        -------
        ndarray of shape (row_count,) or (row_count, target_count)
            The prediction for each row before it was learned. For the first row of a stream it is 0, or for a
            classifier 0, False or empty text, according to the type of the labels.
        """
        return self._learn_table(X, y)

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Learn from the rows in order. The result does not depend on how a stream is split into calls.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (row_count, column_count)
            Numbers, text, booleans or dates, in any units. Values may be missing.
        y : array-like of shape (row_count,) or (row_count, target_count)
            Finite numeric targets.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._learn_table(X, y)
        return self

    def fit(self, X: Any, y: Any) -> Self:
        """Reset the model, then make one pass over the rows in order.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (row_count, column_count)
            Numbers, text, booleans or dates, in any units. Values may be missing.
        y : array-like of shape (row_count,) or (row_count, target_count)
            Numeric targets, or for a classifier, one label per row.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._replace_state(type(self)(**self.get_params(deep=False)).partial_fit(X, y))

    def _replace_state(self, other: Self) -> Self:
        self._drop_certificate()
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(vars(other))
        self.base_model_hashes_ = other.base_model_hashes_  # the class's default is not in `vars(other)`
        return self

    def start_from(self, model: BatchEstimator) -> Self:
        """Reset the model, and from now on learn a correction to a batch model.

        It requires `algorithm="rls"` with kernel units. Every prediction includes the cost of the batch model.

        Parameters
        ----------
        model : WideRegressor or WideClassifier
            A fitted model of the same task. It is not modified, and its weights stay fixed.

        Returns
        -------
        self
            The fitted estimator.
        """
        if not isinstance(model, BatchEstimator) or hasattr(model, "predict_proba") != self._is_classification:
            expected = "WideClassifier" if self._is_classification else "WideRegressor"
            raise InputError(
                f"{type(self).__name__}.start_from requires a fitted {expected}; got {type(model).__name__}."
            )
        model._check_fitted()
        estimator = type(self)(**self.get_params(deep=False))
        network, error = estimator._adopt_base_model(model)
        estimator.target_names_, estimator.base_model_hashes_ = list(model.target_names_), model.training_hashes_
        has_logit_scores = model.network_.link is not None and model.network_.link.is_linear
        config = self._create_config()
        controller = create_residual_controller(config, model.n_features_in_, network, error, has_logit_scores)
        estimator._set_controller(model.schema_, controller)
        return self._replace_state(estimator)

    def _adopt_base_model(self, model: Any) -> tuple[Network, Array]:
        """Copy the target metadata of `model`. Return its network, with the controller's targets, and their RMSE."""
        raise NotImplementedError

    def get_stored_schema(self) -> Schema:
        """Return the column types as a model file stores them, with identifiers marked for hashing.

        Returns
        -------
        Schema
            Its type is internal and may change.
        """
        self._check_fitted()
        return online_schema.mark_public_categories(self.schema_, self.input_sample_)

    def _to_tree(self) -> Tree:
        return super()._to_tree() | {"schema": write_schema(self.get_stored_schema())}

    def _write_state(self) -> Tree:
        return write_stream(self._controller)

    def _write_fitted(self) -> Tree:
        hashes = self.base_model_hashes_ and write_exact_hashes(self.base_model_hashes_)
        return {"targets": self.target_names_, "bookmark": self.bookmark_, "seen": hashes}

    def _restore_state(self, schema: Schema, tree: Tree) -> None:
        fitted = tree["fitted"]
        if schema.is_legacy:  # format 1 stored identifiers as text
            columns = tuple(replace(column, public_categories=frozenset()) for column in schema.columns)
            schema = replace(schema, columns=columns)
        self.target_names_ = list(map(str, fitted["targets"]))
        self._read_fitted(fitted)
        self._set_controller(schema, read_stream(tree["state"], len(schema.columns), self._get_target_count()))
        self.bookmark_ = dict(fitted["bookmark"])
        self.base_model_hashes_ = read_exact_hashes(fitted["seen"]) if fitted["seen"] else None

    def _get_target_count(self) -> int:
        return len(self.target_names_)
