"""The batch regressor, and the prediction methods of all regressors."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from widefit.data.schema import infer_schema
from widefit.data.table import to_table
from widefit.data.targets import read_targets, read_weights
from widefit.estimators.base import NetworkEstimator
from widefit.estimators.batch import BatchEstimator, create_dataset, open_fit_config
from widefit.network.network import Network
from widefit.training.out_of_core import OutOfCoreData, warn_of_outliers
from widefit.training.pipeline import fit_model
from widefit.utils import validation
from widefit.utils.arrays import Array


class NetworkRegressor(NetworkEstimator):
    """The prediction methods of `WideRegressor` and `OnlineRegressor`."""

    _is_single_output: bool

    @property
    def is_single_output_(self) -> bool:
        """Whether `y` was one-dimensional, so that results have no target axis."""
        self._check_fitted()
        return self._is_single_output

    def predict(self, X: Any) -> Array:
        """Predict the targets.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (row_count, column_count)
            Rows with the training columns. Named columns are matched by name.

        Returns
        -------
        ndarray of shape (row_count,) or (row_count, target_count)
            The predictions, with as many dimensions as `y` had in training.
        """
        predictions = self._evaluate_network(Network.predict, X)
        return predictions[:, 0] if self._is_single_output else predictions

    def gradient(self, X: Any) -> Array:
        """Compute the derivative of the prediction with respect to each training column.

        It is exact, so trees, which are piecewise constant, add nothing to it. Where `members_` gives them weight, it
        understates the overall slope; `units="distance"` fits a model whose whole variation is in its gradient.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (row_count, column_count)
            Rows with the training columns. Named columns are matched by name.

        Returns
        -------
        ndarray of shape (row_count, column_count) or (row_count, target_count, column_count)
            The derivatives in the units of the data, which for a date is per day. They are 0 for a categorical
            column and for a missing value. The target axis is present if `y` was two-dimensional in training.
        """
        gradient = self._evaluate_network(Network.compute_gradient, X)
        return gradient[:, 0] if self._is_single_output else gradient


class WideRegressor(MultiOutputMixin, RegressorMixin, NetworkRegressor, BatchEstimator):  # type: ignore[misc]
    """A wide one-hidden-layer network for regression on tables.

    By default this is a stack of kernel ridge regression with a learned kernel, boosted trees, an additive model and a
    trained hidden layer, without the members that do not help. It accepts raw columns, so the inputs need no scaling,
    encoding or imputation.

    Parameters
    ----------
    effort : {"fast", "balanced", "best"}, default="balanced"
        The preset that trades training time for accuracy.
    units : {"auto", "distance", "softmax", "sigmoid", "wavelet", "grid"} or object, default="auto"
        The type of hidden unit, by name or as a `Softmax`, `Sigmoid`, `Wavelet` or `Grid`. "auto" is the stack,
        unless a size, `alpha` or `penalty` is given. "distance" is its kernel member alone, which is smooth: units
        centered on training rows, with a learned input map. The other types are drawn once and stay fixed.
    n_units : int or "auto", default="auto"
        The number of units in each bank. Kernel units require at least as many distinct rows.
    sketch : {"auto", "gaussian", "rademacher", "achlioptas", "sparse", "sample"} or None, default="auto"
        The random projection that compresses the unit values to `n_components` columns. None does not compress.
    n_components : int or "auto", default="auto"
        The size of the sketch. It is at most the number of units, and must be "auto" if `sketch` is None.
    penalty : {"ridge", "l1_ball", "lasso", "l_half", "group", "min_l2", "min_l1"} or object, default="ridge"
        The regularizer of the output weights, by name or as an `L1Ball` or a `Group`.
    alpha : float or "auto", default="auto"
        The strength of the penalty: nonnegative for "ridge", and positive for "lasso", "l_half" and "group". The other
        penalties require "auto", which selects any strength or radius from the data.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None, default=0
        The seed of all random choices. A generator is saved as None.
    n_jobs : int, optional
        The number of threads. None or -1 uses all available cores. It does not affect the results.
    device : str, default="cpu"
        Where to fit and predict: "cpu", "cuda" or "cuda:N". A GPU requires PyTorch. It is not saved with the model.
    verbose : bool, default=False
        Show a progress bar on standard error.

    Attributes
    ----------
    coef_ : ndarray of shape (component_count,) or (target_count, component_count)
        The output weights of the sketched unit values. Not defined for kernel units with the ridge penalty, for a
        constant model, or after pruning. It and the next three have a target axis if `y` was two-dimensional.
    alpha_ : float or ndarray of shape (target_count,)
        The penalty strength. Defined with `coef_` for "ridge", "lasso", "l_half" and "group".
    radius_ : float or ndarray of shape (target_count,)
        The radius of the L1 ball. Defined with `coef_` for "l1_ball".
    duality_gap_ : float or ndarray of shape (target_count,)
        An upper bound on the suboptimality of the objective, as a fraction of the loss at zero weights. Defined with
        `coef_` for "l1_ball" and "lasso".
    members_ : tuple of MemberSummary, or None
        The name, weight and estimated validation loss of each member of the stack. None if the model is no stack.
    solver_ : str or None
        The algorithm that computed the output weights: "cholesky", "conjugate_residual" or "nystroem" for kernel units;
        "cholesky", "cholesky_dual" or "conjugate_gradient" for fixed units; the penalty's own algorithm for penalties
        other than ridge; "mean" for a constant model; "distillation" after pruning. Several are joined by "+". None if
        a loaded file does not record it.
    target_names_ : list of str
        The names of the targets. Unnamed targets are "y", or "y0", "y1" and so on.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (column_count,)
        The column names. Defined only if the training table had names.
    n_units_ : int
        The number of nonlinear hidden units in all banks.
    n_rows_ : int
        The number of training rows with positive weight.
    pruning_ : PruningReport or None
        The estimated cost of pruning, on a model that `prune` returned.
    has_synthetic_centers_ : bool
        Whether pruning has replaced the centers, so that none is a training row.
    network_, schema_, fit_result_, training_hashes_, quantized_hashes_ : object
        The network, the column types, the training diagnostics, and hashes that recognize training rows. Their
        types are internal and may change.

    See Also
    --------
    Certified : Adds prediction intervals and error bounds.
    OnlineRegressor : Learns from a stream.

    Examples
    --------
    >>> import numpy as np
    >>> import widefit as wf
    >>> X = np.random.default_rng(0).uniform(-1, 1, (150, 2))
    >>> y = np.sin(3 * X[:, 0]) + X[:, 1] ** 2
    >>> model = wf.WideRegressor().fit(X[:100], y[:100])
    >>> model.score(X[100:], y[100:]) > 0.99
    True
    >>> model.gradient([[0.0, 0.5]]).round(1)
    array([[3., 1.]])
    """

    _saved_name = "WideRegressor"

    def __init__(
        self,
        *,
        effort: str = "balanced",
        units: Any = "auto",
        n_units: int | str = "auto",
        sketch: str | None = "auto",
        n_components: int | str = "auto",
        penalty: Any = "ridge",
        alpha: float | str = "auto",
        random_state: Any = 0,
        n_jobs: int | None = None,
        device: Any = "cpu",
        verbose: bool = False,
    ) -> None:
        self.effort = effort
        self.units = units
        self.n_units = n_units
        self.sketch = sketch
        self.n_components = n_components
        self.penalty = penalty
        self.alpha = alpha
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. If an error is raised, the estimator is unchanged.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (row_count, column_count)
            Numbers, text, booleans or dates, in any units. Values may be missing.
        y : array-like of shape (row_count,) or (row_count, target_count)
            Finite numeric targets.
        sample_weight : array-like of shape (row_count,), optional
            Nonnegative relative weights: a row of weight 2 counts like two rows of weight 1. Rows of weight 0 are
            ignored.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        InputError
            If the data or a parameter is invalid, or a size limit is exceeded.

        Warns
        -----
        OutlierWarning
            If rows have extreme leave-one-out residuals. They are not removed.
        """
        return self._fit_dataset(X, y, None, sample_weight)

    def _fit_dataset(self, X: Any, y: Any, out_of_core: OutOfCoreData | None, sample_weight: Any = None) -> Self:
        table = to_table(X)
        schema, targets = infer_schema(table), read_targets(y, table.row_count)
        weights = read_weights(sample_weight, table.row_count)
        dataset = replace(create_dataset(schema, table, targets.values, weights), source_index=np.flatnonzero(weights))
        with open_fit_config(self) as config:
            config = out_of_core.update_config(config, schema, None) if out_of_core else config
            fit = fit_model(dataset, schema.columns, config, validation.create_random_generator(self.random_state))
        warn_of_outliers(fit.outlier_indices, out_of_core)
        self.target_names_, self._is_single_output = targets.names, targets.is_single_output
        self._set_training_result(schema, fit, dataset, out_of_core)
        return self
