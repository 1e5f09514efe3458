"""The sketched hidden layer as a scikit-learn transformer."""

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from widefit.data.dataset import Dataset, assign_folds
from widefit.data.hashing import compute_row_hashes
from widefit.data.labels import is_labels, read_labels
from widefit.data.schema import Schema, infer_schema
from widefit.data.table import Table, to_table
from widefit.data.targets import read_targets, read_weights
from widefit.estimators.base import NetworkEstimator
from widefit.estimators.batch import create_dataset, open_fit_config
from widefit.linalg import lapack
from widefit.network.features import LOOKUP, Features
from widefit.network.input_map import Standardizer
from widefit.network.network import Network
from widefit.network.sketches import Sketch
from widefit.preprocessing.encoding import FeaturizedData
from widefit.serialization.network import read_sketch, write_sketch
from widefit.solvers.config import FitConfig
from widefit.solvers.design import DesignMatrix
from widefit.solvers.kernel_layer import KernelBasis
from widefit.solvers.nystroem import build_nystroem_system
from widefit.solvers.sizing import check_memory
from widefit.training.kernel_model import build_kernel_design
from widefit.training.preparation import build_features, prepare_rows, standardize_targets
from widefit.training.random_features import FixedLayer, build_fixed_design
from widefit.utils import validation
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError
from widefit.utils.parallel import WorkerPool
from widefit.utils.saved_tree import Tree

_MAX_TARGET_CLASS_COUNT = 32  # the most frequent classes, on which the input map is learned


@dataclass(frozen=True, kw_only=True)
class _FittedLayer:
    """Fixed units with their sketch, or for kernel units, a network whose outputs are the components."""

    network: Network  # takes `featurized.rows`, whose last columns are the out-of-fold target encodings
    sketch: Sketch | None
    featurized: FeaturizedData
    merged_indices: Array | None  # of each training row in `featurized.rows`, if a column is target encoded


def _find_merged_rows(original: Dataset, merged: Dataset, fold_rng: np.random.Generator) -> Array:
    """Find each original row among those that `prepare_rows` merged by inputs and fold.

    `fold_rng` is a copy of that call's generator, made before the call.
    """
    folds, merged_folds = np.zeros(len(original)), np.zeros(len(merged))
    if merged.fold_index is not None:
        assigned = assign_folds(replace(original, source_index=np.arange(len(original))), fold_rng)
        folds[assigned.source_index], merged_folds = assigned.fold_index, merged.fold_index
    keys = compute_row_hashes(merged.X[:, : original.X.shape[1]], merged_folds)
    order = np.argsort(keys)
    return order[np.searchsorted(keys[order], compute_row_hashes(original.X, folds))]


def _fit_kernel_components(
    dataset: Dataset, features: Features, config: FitConfig, rng: np.random.Generator
) -> Network:
    """Fit a network whose outputs are whitened Nyström features."""
    if config.sketch == "auto" and config.unit_count is None:
        config = replace(config, sketch="sample")
    design = build_kernel_design(dataset, features, config, rng)
    basis, component_count = design.hidden_layer, design.sketch.component_count
    assert isinstance(basis, KernelBasis)
    description = f"A layer of {len(basis):,} kernel units with {component_count:,} components"
    check_memory(description, 8.0 * len(basis) * component_count, "Reduce n_units or n_components.")
    factor = build_nystroem_system(basis, design.sketch, None, config.workers).factor
    return basis.build_network(
        design.expand_weights(lapack.solve_lower(factor, np.eye(component_count)), config.workers)
    )


def _fit_hidden_layer(original: Dataset, schema: Schema, config: FitConfig, rng: np.random.Generator) -> _FittedLayer:
    fold_rng = copy.deepcopy(rng)
    dataset, config = prepare_rows(original, schema.columns, config, rng)
    dataset = replace(dataset, Y=standardize_targets(dataset.Y, dataset.weight)[2])
    dataset, features, prediction_features = featurized = build_features(dataset, schema.columns, config)
    if not len(features):
        raise InputError(f"X must have a column that is not constant; none varies over these {len(dataset)} sample(s).")
    is_target_encoded = (prediction_features.kinds == LOOKUP).any()
    merged_indices = _find_merged_rows(original, dataset, fold_rng) if is_target_encoded else None
    if config.units is None:
        network, sketch = _fit_kernel_components(dataset, features, config, rng), None
    else:
        design = build_fixed_design(dataset, features, config, rng)
        network, sketch = design.hidden_layer.build_network(np.zeros((len(design.hidden_layer), 1))), design.sketch
    return _FittedLayer(network=network, sketch=sketch, featurized=featurized, merged_indices=merged_indices)


class WideFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NetworkEstimator):  # type: ignore[misc]
    """Transform rows to the sketched hidden layer of a `WideRegressor` with the same parameters.

    Kernel units learn their input map from `y`, if it is given, and their outputs are whitened Nyström features, so
    ridge regression on them is kernel ridge regression. Other units use `y` only for the target encoding of
    high-cardinality columns.

    Parameters
    ----------
    effort : {"fast", "balanced", "best"}, default="balanced"
        The preset that trades training time for accuracy.
    units : {"auto", "distance", "softmax", "sigmoid", "wavelet", "grid"} or object, default="auto"
        The type of hidden unit, by name or as a `Softmax`, `Sigmoid`, `Wavelet` or `Grid`. "auto" means "distance":
        kernel units centered on training rows, with a learned input map. The other types are drawn once and stay fixed.
    n_units : int or "auto", default="auto"
        The number of units in each bank. Kernel units require at least as many distinct rows.
    sketch : {"auto", "gaussian", "rademacher", "achlioptas", "sparse", "sample"} or None, default="auto"
        The random projection that compresses the unit values to `n_components` columns. None does not compress.
    n_components : int or "auto", default="auto"
        The size of the sketch. It is at most the number of units, and must be "auto" if `sketch` is None.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None, default=0
        The seed of all random choices. A generator is saved as None.
    n_jobs : int, optional
        The number of threads. None or -1 uses all available cores. It does not affect the results.
    verbose : bool, default=False
        Show a progress bar on standard error.

    Attributes
    ----------
    n_components_ : int
        The number of output columns.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (column_count,)
        The column names. Defined only if the training table had names.
    n_units_ : int
        The number of nonlinear hidden units in all banks.
    network_, schema_ : object
        The hidden layer and the column types. Their types are internal and may change.

    Examples
    --------
    >>> import numpy as np
    >>> import widefit as wf
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> features = wf.WideFeatures(units="sigmoid", n_units=1000, sketch="gaussian", n_components=20)
    >>> features.fit_transform(X).shape
    (100, 20)
    """

    _saved_name = "WideFeatures"

    def __init__(
        self,
        *,
        effort: str = "balanced",
        units: Any = "auto",
        n_units: int | str = "auto",
        sketch: str | None = "auto",
        n_components: int | str = "auto",
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.effort = effort
        self.units = units
        self.n_units = n_units
        self.sketch = sketch
        self.n_components = n_components
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the hidden layer.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (row_count, column_count)
            Numbers, text, booleans or dates, in any units. Values may be missing.
        y : array-like of shape (row_count,) or (row_count, target_count), optional
            Numeric targets, or one column of text labels.
        sample_weight : array-like of shape (row_count,), optional
            Nonnegative relative weights: a row of weight 2 counts like two rows of weight 1. Rows of weight 0 are
            ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        table = to_table(X)
        self._fit_layer(table, y, read_weights(sample_weight, table.row_count))
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and transform `X` with out-of-fold target encodings, so that no row's features leak its own target.

        If a column is target encoded, this differs from `fit(X, y).transform(X)`, as it does for `TargetEncoder`.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (row_count, column_count)
            Numbers, text, booleans or dates, in any units. Values may be missing.
        y : array-like of shape (row_count,) or (row_count, target_count), optional
            Numeric targets, or one column of text labels.
        sample_weight : array-like of shape (row_count,), optional
            Nonnegative relative weights: a row of weight 2 counts like two rows of weight 1. Rows of weight 0 are
            ignored.

        Returns
        -------
        ndarray of shape (row_count, component_count)
            The features of the training rows.
        """
        table = to_table(X)
        weights = read_weights(sample_weight, table.row_count)
        layer = self._fit_layer(table, y, weights)
        dataset, features, prediction_features = layer.featurized
        encoded, is_lookup = self.schema_.encode_table(table), prediction_features.kinds == LOOKUP
        if is_lookup.any():
            # Rows of weight 0 are in no fold, so they get the encodings of new rows.
            extended = np.pad(encoded, ((0, 0), (0, dataset.X.shape[1] - encoded.shape[1])))
            extended[:, features.column_indices[is_lookup]] = prediction_features.select_features(is_lookup)(encoded)
            extended[weights > 0] = dataset.X[layer.merged_indices]
            encoded = extended
        with self._open_worker_pool() as workers:
            return self._compute_components(layer.network, encoded, workers)

    def _fit_layer(self, table: Table, y: Any, weights: Array) -> _FittedLayer:
        schema, is_classification = infer_schema(table), y is not None and is_labels(y)
        if is_classification:
            codes = read_labels(y, table.row_count).codes
            frequent_codes = np.argsort(-np.bincount(codes), kind="stable")[:_MAX_TARGET_CLASS_COUNT]
            Y = (codes[:, None] == frequent_codes).astype(float)
        else:
            Y = np.zeros((table.row_count, 1)) if y is None else read_targets(y, table.row_count).values
        with open_fit_config(self) as config:
            dataset, rng = (
                create_dataset(schema, table, Y, weights),
                validation.create_random_generator(self.random_state),
            )
            layer = _fit_hidden_layer(dataset, schema, replace(config, is_classification=is_classification), rng)
        _, features, prediction_features = layer.featurized
        self._set_network(schema, layer.network.replace_features(features, prediction_features))
        self._set_sketch(layer.sketch)
        return layer

    def _set_sketch(self, sketch: Sketch | None) -> None:
        self._sketch = sketch
        self.n_components_ = self._n_features_out = sketch.component_count if sketch else len(self.network_.bias)

    def transform(self, X: Any) -> Array:
        """Compute the features of new rows.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (row_count, column_count)
            Rows with the training columns. Named columns are matched by name.

        Returns
        -------
        ndarray of shape (row_count, component_count)
            The sketched unit values.
        """
        return self._evaluate_network(self._compute_components, X)

    def _compute_components(self, network: Network, X: Array, workers: WorkerPool) -> Array:
        if self._sketch is None:
            return network.predict(X, workers)
        bank = network.banks[0]
        assert isinstance(bank.input_map, Standardizer)
        return DesignMatrix(FixedLayer(bank.input_map, bank.units), self._sketch).compute_matrix(X, workers)

    def _write_fitted(self) -> Tree:
        return {"sketch": self._sketch and write_sketch(self._sketch)}

    def _read_fitted(self, tree: Tree) -> None:
        self._set_sketch(read_sketch(tree["sketch"], self.network_) if tree["sketch"] else None)
