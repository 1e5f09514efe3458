"""The base of the batch estimators: parameter validation, fitting from files, importances and pruning."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier

from widefit.data.dataset import Dataset
from widefit.data.fingerprints import ExactRowHashes, QuantizedRowHashes
from widefit.data.hashing import compute_row_hashes
from widefit.data.schema import Schema
from widefit.data.table import Table
from widefit.data.targets import to_target
from widefit.estimators.base import NetworkEstimator, resolve_option
from widefit.inspection.importance import compute_importances
from widefit.io.options import ReadOptions
from widefit.network.sketches import DISTRIBUTIONS
from widefit.network.units.specs import UNIT_SPECS, UnitSpec
from widefit.serialization.calibration import (
    read_exact_hashes,
    read_quantized_hashes,
    write_exact_hashes,
    write_quantized_hashes,
)
from widefit.serialization.input_distribution import read_distribution, read_pruning, write_distribution, write_pruning
from widefit.solvers.config import FitConfig
from widefit.solvers.penalties.specs import PENALTIES, Penalty
from widefit.solvers.solution import MemberSummary
from widefit.training.out_of_core import DEFAULT_MEMORY_GB, OutOfCoreData, TrainingSource, open_training_source
from widefit.training.pipeline import FitResult
from widefit.training.pruning.distillation import MAX_PRUNED_UNIT_COUNT
from widefit.training.pruning.input_distribution import (
    InputDistribution,
    WeightedRows,
    compute_row_limit,
    subsample_rows,
    summarize_inputs,
)
from widefit.training.pruning.probes import has_centers
from widefit.training.pruning.selection import PruningReport, prune_network
from widefit.tuning import PRESETS
from widefit.utils import validation
from widefit.utils.arrays import Array
from widefit.utils.device import resolve_device
from widefit.utils.errors import InputError
from widefit.utils.parallel import open_worker_pool
from widefit.utils.progress import open_progress_bar
from widefit.utils.saved_tree import Tree, read_array, require_valid

_SKETCHES = ("auto", *DISTRIBUTIONS, "sparse", "sample", None)
_SOLUTION_ATTRIBUTES = ("coef", "alpha", "radius", "duality_gap")
_NOT_PRUNED_MESSAGE = (
    "No smaller model meets `tolerance`, so this is an unpruned copy whose centers are still training rows. It cannot "
    "be saved or exported. Increase `tolerance`, pass `n_units`, or use the original model."
)


@contextmanager
def open_fit_config(estimator: Any) -> Iterator[FitConfig]:
    """Validate a batch estimator's parameters, and open its worker pool and progress bar."""
    parameters = {"penalty": "ridge", "alpha": "auto", "device": "cpu"} | estimator.get_params(deep=False)
    config = FitConfig(
        preset=PRESETS[validation.check_choice("effort", parameters["effort"], PRESETS)],
        units=resolve_option("units", parameters["units"], UnitSpec, UNIT_SPECS),
        penalty=resolve_option("penalty", parameters["penalty"], Penalty, PENALTIES),
        unit_count=validation.check_positive_int_or_auto("n_units", parameters["n_units"]),
        sketch=validation.check_choice("sketch", parameters["sketch"], _SKETCHES),
        component_count=validation.check_positive_int_or_auto("n_components", parameters["n_components"]),
        alpha=validation.check_nonnegative_float_or_auto("alpha", parameters["alpha"]),
    )
    if config.sketch is None and config.component_count is not None:
        raise InputError(
            f"n_components={config.component_count} is the size of a sketch, but sketch=None. Set only one of them."
        )
    penalty, alpha = config.penalty, config.alpha
    if penalty is not None and alpha is not None and not (penalty.takes_alpha and alpha > 0):
        hint = "Use penalty='min_l1' or 'min_l2'." if penalty.takes_alpha else "To set a radius, use L1Ball(radius)."
        raise InputError(f"penalty={parameters['penalty']!r} does not take alpha={alpha}. {hint}")
    device = resolve_device(parameters["device"])
    with (
        open_worker_pool(validation.check_n_jobs(parameters["n_jobs"]), device) as workers,
        open_progress_bar(parameters["verbose"]) as progress,
    ):
        is_automatic = parameters["units"] == "auto" and config.alpha is None and not config.has_fixed_size
        yield replace(config, workers=workers, progress=progress, use_stack=is_automatic)


def create_dataset(schema: Schema, table: Table, Y: Array, weights: Array) -> Dataset:
    """Encode the rows of `table` that have positive weight."""
    dataset = Dataset(schema.encode_table(table), Y, weights)
    return dataset if weights.all() else dataset.select_rows(weights > 0)


def draw_seed(random_state: Any) -> int:
    """Draw an integer seed from an estimator's `random_state`."""
    return int(validation.create_random_generator(random_state).integers(2**62))


def get_batch_estimator(model: Any, function_name: str) -> "BatchEstimator":
    """Return the batch estimator that `model` is or wraps. `function_name` is the subject of the error message."""
    estimator = getattr(model, "estimator", model) if isinstance(model, FitTableMixin) else model
    if not isinstance(estimator, BatchEstimator):
        name = type(estimator).__name__
        raise InputError(f"{function_name} requires a WideRegressor or a WideClassifier; got {name}.")
    return estimator


def get_estimator_task(estimator: Any) -> str:
    """Return "classification" or "regression"."""
    return "classification" if is_classifier(estimator) else "regression"


def open_estimator_source(
    estimator: Any, source: Any, options: ReadOptions, target: str | Sequence[str], task: str, **source_options: Any
) -> AbstractContextManager[TrainingSource]:
    """Call `open_training_source` with the sample size and the seed that the parameters of `estimator` determine."""
    open_config, seed = partial(open_fit_config, estimator), draw_seed(estimator.random_state)
    return open_training_source(source, options, open_config, target, task, seed=seed, **source_options)


class FitTableMixin:
    """Adds `fit_table` to a batch estimator, or to a meta-estimator whose `estimator` is one."""

    # `_fit_dataset(X, y, out_of_core, **fit_parameters)` implements `fit`. Unless `out_of_core` is None, the rows are
    # its in-memory sample.
    _fit_dataset: Callable[..., Self]

    def fit_table(
        self,
        source: Any,
        target: str | Sequence[str],
        *,
        drop: Sequence[str] = (),
        categorical: Sequence[str] = (),
        memory: float = DEFAULT_MEMORY_GB,
        scheduler: Any = None,
        **read_options: Any,
    ) -> Self:
        """Fit to a table in files or in a Dask dataframe, which may be larger than memory.

        If the table exceeds `memory`, the hidden layer is learned on a sample and the output weights on all rows.

        Parameters
        ----------
        source : path-like, list of path-like or dask.dataframe.DataFrame
            CSV, Excel or Parquet files, directories or globs.
        target : str or list of str
            The columns to predict. A classifier has one.
        drop : list of str, default=()
            Columns to ignore.
        categorical : list of str, default=()
            Columns to read as categories, whatever they contain.
        memory : float, default=1.5
            The memory budget of this process, in gigabytes.
        scheduler : distributed.Client or str, optional
            A Dask client, or its scheduler's address. The workers must see the files at the same paths.
        **read_options
            Overrides of the detected file format: `separator`, `encoding`, `sheet` (a name), `header_row` (from 1),
            `decimal` ("." or ","), `dates` ("dmy", "mdy" or "ymd") and `missing` (a list of further missing value
            markers).

        Returns
        -------
        self
            The fitted estimator.
        """
        estimator = get_batch_estimator(self, "fit_table")
        with open_estimator_source(
            estimator,
            source,
            ReadOptions.from_options(read_options),
            target,
            get_estimator_task(estimator),
            drop=drop,
            categorical=categorical,
            memory=memory,
            scheduler=scheduler,
        ) as sample:
            return self._fit_dataset(sample.X, to_target(sample.y), sample.out_of_core)


def _generate_sample(distribution: InputDistribution) -> Array:
    """Generate synthetic rows for `FitResult.sample`, deterministically."""
    return distribution.generate_rows(500, np.random.default_rng(0)).X


class BatchEstimator(FitTableMixin, NetworkEstimator):
    """The base of `WideRegressor` and `WideClassifier`."""

    units: Any
    random_state: Any
    pruning_: PruningReport | None
    members_: tuple[MemberSummary, ...] | None
    target_names_: list[str]
    has_synthetic_centers_: bool
    training_hashes_: ExactRowHashes
    quantized_hashes_: QuantizedRowHashes | None
    _training_inputs: WeightedRows | InputDistribution  # a summary in a loaded or pruned model
    _is_unpruned_copy: bool
    _is_single_output = False

    def _set_training_result(
        self, schema: Schema, fit: FitResult, dataset: Dataset, out_of_core: OutOfCoreData | None
    ) -> None:
        """Store a fit, and what is needed later to recognize and summarize its training rows."""
        hashes = compute_row_hashes(dataset.X, dataset.Y)
        self.training_hashes_ = ExactRowHashes.from_hashes(hashes, out_of_core.hashes if out_of_core else None)
        self.quantized_hashes_ = QuantizedRowHashes.from_rows(dataset.X, dataset.Y)
        row_limit = compute_row_limit(fit.network, len(schema.columns))
        self._training_inputs = subsample_rows(dataset.X, dataset.weight, row_limit, np.random.default_rng(0))
        self._set_fit_result(schema, fit, len(hashes) + (out_of_core.scan.unsampled_row_count if out_of_core else 0))

    def _set_fit_result(
        self, schema: Schema, fit: FitResult, row_count: int, pruning: PruningReport | None = None
    ) -> None:
        self._set_network(schema, fit.network)
        self.fit_result_, self.n_rows_, self.pruning_, self.solver_ = fit, row_count, pruning, fit.solver
        self.members_ = fit.members or None
        self.has_synthetic_centers_ = self._is_unpruned_copy = False
        # Filled on first use, because for a very wide layer the importances cost more than the fit.
        self._importance_cache: list[Array] = []
        for name in _SOLUTION_ATTRIBUTES:
            if name in fit.details:
                setattr(self, f"{name}_", fit.details[name][0] if self._is_single_output else fit.details[name])
            elif hasattr(self, f"{name}_"):
                delattr(self, f"{name}_")

    @property
    def feature_importances_(self) -> Array:
        """An estimate of each column's fraction of the variance of the outputs, of shape (column_count,).

        It is computed on first use, from integrated gradients between pairs of training rows. The values sum to 1,
        or are all 0 for a constant model.
        """
        self._check_fitted()
        if not self._importance_cache:
            with self._open_worker_pool() as workers:
                self._importance_cache.append(compute_importances(self.network_, self.input_sample_, workers))
        return self._importance_cache[0]

    @property
    def input_sample_(self) -> Array:
        """Encoded rows that are distributed like the training rows, of shape (sample_count, column_count).

        They are a subsample after `fit` or loading a format-1 file, and otherwise synthetic.
        """
        return self.fit_result_.sample

    @property
    def n_stored_rows_(self) -> int:
        """The number of raw input rows in memory, which `save` omits. Positive after `fit` or loading format 1."""
        return len(self._training_inputs.X) if isinstance(self._training_inputs, WeightedRows) else 0

    def prune(self, n_units: int | None = None, *, tolerance: float | None = None) -> Self:
        """Distill the model into a new one with fewer units. Pass exactly one of `n_units` and `tolerance`.

        The new model has no training row as a center, and preserves the weighted mean prediction over the training
        rows. This model is not modified.

        Parameters
        ----------
        n_units : int, optional
            The maximum number of units. Pruning can keep at most 2,000.
        tolerance : float, optional
            The acceptable relative increase of the estimated error, such as 0.01. For a stacked classifier the error
            is the square root of the log loss, and for another classifier the RMSE of its scores.

        Returns
        -------
        estimator
            A fitted model of the same class, whose `pruning_` estimates the cost.

        Warns
        -----
        UserWarning
            If no smaller model meets `tolerance` and the centers are training rows. The result is then an unpruned
            copy, which cannot be saved or exported.
        """
        self._check_fitted()
        if (n_units is None) == (tolerance is None):
            raise InputError(
                f"Pass exactly one of n_units and tolerance; got n_units={n_units!r} and tolerance={tolerance!r}."
            )
        if n_units is None:
            validation.check_nonnegative_float("tolerance", tolerance)
        elif MAX_PRUNED_UNIT_COUNT < validation.check_positive_int("n_units", n_units) < self.n_units_:
            raise validation.create_parameter_error(
                "n_units", n_units, f"at most {MAX_PRUNED_UNIT_COUNT:,} for pruning"
            )
        has_training_centers = has_centers(self.network_) and not self.has_synthetic_centers_
        with self._open_worker_pool() as workers:
            pruned = prune_network(
                self.fit_result_,
                self._training_inputs,
                self.schema_.columns,
                row_count=self.n_rows_,
                has_training_centers=has_training_centers,
                n_units=n_units,
                tolerance=tolerance,
                rng=validation.create_random_generator(self.random_state),
                workers=workers,
            )
        model = self._copy_shallow()
        if pruned is None:
            model.pruning_ = PruningReport(self.n_units_, self.n_units_, 0.0, 0.0)
            model._is_unpruned_copy = has_training_centers
            if has_training_centers:
                warnings.warn(_NOT_PRUNED_MESSAGE, stacklevel=2)
            return model
        fit = FitResult(pruned.network, _generate_sample(pruned.distribution), pruned.error, {}, "distillation")
        model._set_fit_result(self.schema_, fit, self.n_rows_, pruned.report)
        model._training_inputs, model.has_synthetic_centers_ = pruned.distribution, True
        if getattr(self.units, "centres", None) is not None:  # parameters are saved, and these may be training rows
            model.set_params(units="distance")
        return model

    def _copy_shallow(self) -> Self:
        copied = object.__new__(type(self))  # `copy.copy` would call `__getstate__`
        copied.__dict__.update(self.__dict__)
        return copied

    def check_shareable(self) -> None:
        """Check that the fitted model may be saved or exported.

        Raises
        ------
        InputError
            If it is an unpruned copy from `prune` whose centers are training rows.
        """
        if self._is_unpruned_copy:
            raise InputError(_NOT_PRUNED_MESSAGE)

    def _summarize_inputs(self) -> InputDistribution:
        if isinstance(self._training_inputs, InputDistribution):
            return self._training_inputs
        with self._open_worker_pool() as workers:
            return summarize_inputs(self._training_inputs, self.network_, workers)

    def generate_typical_rows(self) -> Array:
        """Generate synthetic rows that are distributed like the training rows, the same before and after saving.

        Returns
        -------
        ndarray of shape (sample_count, column_count)
            Encoded rows, in which categories are integer codes.
        """
        self._check_fitted()
        return _generate_sample(self._summarize_inputs())

    def __getstate__(self) -> dict[str, Any]:
        """Omit raw input rows and identifiers from a pickle, as from a model file."""
        copied = self._copy_shallow()
        if hasattr(self, "schema_"):
            copied.schema_ = self.schema_.redact_categories()
            if isinstance(self._training_inputs, WeightedRows):
                distribution = self._summarize_inputs()
                copied._training_inputs, copied._importance_cache = distribution, [self.feature_importances_]
                copied.fit_result_ = self.fit_result_._replace(
                    sample=_generate_sample(distribution), loo_predictions=None
                )
        return dict(super(BatchEstimator, copied).__getstate__())

    def _write_fitted(self) -> Tree:
        self.check_shareable()
        return {
            "inputs": write_distribution(self._summarize_inputs()),
            "synthetic_centers": self.has_synthetic_centers_,
            "error": self.fit_result_.loo_rmse,
            "details": self.fit_result_.details,
            "solver": self.solver_,
            "stack": [
                {"name": name, "weight": weight, "loss": loss, "targets": list(targets)}
                for name, weight, loss, targets in self.fit_result_.members
            ],
            "importances": self.feature_importances_,
            "seen": write_exact_hashes(self.training_hashes_),
            "near": self.quantized_hashes_ and write_quantized_hashes(self.quantized_hashes_),
            "rows": self.n_rows_,
            "targets": self.target_names_,
            "flat": self._is_single_output,
            "pruning": self.pruning_ and write_pruning(self.pruning_),
        }

    def _read_fitted(self, tree: Tree) -> None:
        column_count, output_count = self.n_features_in_, len(self.network_.bias)
        if "inputs" in tree:
            self._training_inputs = read_distribution(tree["inputs"], self.network_, column_count)
            sample = _generate_sample(self._training_inputs)
        else:  # format 1 stores raw rows, without their weights
            sample = read_array(tree, "sample", None, column_count, allow_nan=True)
            self._training_inputs = WeightedRows(sample, np.ones(len(sample)) / len(sample))
        self.target_names_, self._is_single_output = list(map(str, tree["targets"])), bool(tree["flat"])
        target_count = len(self.target_names_)
        require_valid(len(sample) and target_count == (1 if self.network_.link else output_count), "targets")
        solver = tree.get("solver")  # older files do not record it
        require_valid(isinstance(solver, str | None), "solver")
        members = tuple(
            MemberSummary(str(one["name"]), float(one["weight"]), float(one["loss"]), tuple(map(int, one["targets"])))
            for one in tree.get("stack", ())  # format 1 has no stack
        )
        error = read_array(tree, "error", output_count)
        fit = FitResult(self.network_, sample, error, dict(tree["details"]), solver, members)
        pruning = read_pruning(tree["pruning"]) if tree["pruning"] else None
        self._set_fit_result(self.schema_, fit, int(tree["rows"]), pruning)
        self.has_synthetic_centers_ = bool(tree.get("synthetic_centers", False))
        self.training_hashes_ = read_exact_hashes(tree["seen"])
        hashes = tree["near"]
        self.quantized_hashes_ = read_quantized_hashes(hashes, column_count + target_count) if hashes else None
        self._importance_cache.append(read_array(tree, "importances", column_count))
