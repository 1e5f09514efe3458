"""The online regressor."""

from typing import Any

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from widefit.data.schema import Schema
from widefit.data.table import to_table
from widefit.data.targets import Targets, align_targets, read_targets
from widefit.estimators.meta.stream_imputation import learn_with_ranges
from widefit.estimators.online import OnlineEstimator, Record, register_with_river
from widefit.estimators.regressor import NetworkRegressor
from widefit.network.network import Network
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError, remap_row_errors
from widefit.utils.saved_tree import Tree


class OnlineRegressor(MultiOutputMixin, RegressorMixin, NetworkRegressor, OnlineEstimator):  # type: ignore[misc]
    """A one-hidden-layer network for regression that learns from a stream, row by row, in bounded memory.

    Parameters
    ----------
    algorithm : {"rls", "potential", "sign", "sgd", "spsa", "revesz"} or object, default="rls"
        The update algorithm, by name or as a `Potential`, `Sign`, `SGD`, `SPSA` or `Revesz`. The default, recursive
        least squares, learns an input map and adapts to drift. The others are those of Rao et al. (1995).
    units : {"auto", "distance", "softmax", "sigmoid", "wavelet", "grid"} or object, default="auto"
        The type of hidden unit, by name or as a `Softmax`, `Sigmoid`, `Wavelet` or `Grid`. "auto" is the default of
        `algorithm`. For "rls" that is "distance" (kernel units), which no other algorithm supports.
    n_units : int or "auto", default="auto"
        The number of units. For "rls" the default is 160 and the maximum is 2,048. Fewer kernel units are used where
        more would be redundant.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None, default=0
        The seed of all random choices. A generator is saved as None.
    n_jobs : int, optional
        The number of threads. None or -1 uses all available cores. It does not affect the results.

    Attributes
    ----------
    target_names_ : list of str
        The names of the targets. Unnamed targets are "y", or "y0", "y1" and so on.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (column_count,)
        The column names. Defined only if the training table had names.
    bookmark_ : dict
        JSON-serializable data that is saved with the model, such as the position in the source. It starts empty.
    schema_, base_model_hashes_ : object
        The column types, and after `start_from`, hashes that recognize the batch model's training rows. Their types
        are internal and may change.

    See Also
    --------
    Monitored : Adds prediction intervals and a running error bound.
    WideRegressor : Fits a whole table.

    Notes
    -----
    `algorithm`, `units`, `n_units` and `random_state` are read at the first row. A call with an invalid row raises
    `InputError` and learns nothing. The model and its file contain the last 8,192 rows. A snapshot from `Monitored`
    also has a `certificate_`, until it learns more.

    Examples
    --------
    >>> import widefit as wf
    >>> model = wf.OnlineRegressor()
    >>> for index in range(100):
    ...     model.learn_one({"size": index % 10}, 2.0 * (index % 10))
    >>> round(model.predict_one({"size": 4}))
    8
    """

    _saved_name = "OnlineRegressor"
    _is_classification = False

    def predict_ranges_then_learn(self, X: Any, y: Any) -> Array:
        """Like `predict_then_learn`, but also return the range of each prediction over imputations.

        A missing value is imputed if its column had few or no missing values in the recent rows.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (row_count, column_count)
            Numbers, text, booleans or dates, in any units. Values may be missing.
        y : array-like of shape (row_count,) or (row_count, target_count)
            Finite numeric targets.

        Returns
        -------
        ndarray of shape (3, row_count) or (3, row_count, target_count)
            The predictions, their minima and their maxima. The three are equal in a row with nothing to impute.
        """
        return self._learn_table(X, y, with_ranges=True)

    def _learn_table(self, X: Any, y: Any, with_ranges: bool = False) -> Array:
        table = to_table(X)
        return self._learn_encoded(*self._read_table(table), read_targets(y, table.row_count), with_ranges)

    def _learn_encoded(self, schema: Schema, X: Array, targets: Targets, with_ranges: bool = False) -> Array:
        Y = np.ascontiguousarray(targets.values)
        if self._is_initialized:
            if Y.shape[1] != len(self.target_names_):
                raise InputError(f"y has {Y.shape[1]} targets, but the model has {len(self.target_names_)}.")
            Y = align_targets(Y, targets.names, self.target_names_)
        if not len(Y):
            predictions = np.array([Y] * 3) if with_ranges else Y
            return predictions[..., 0] if self._is_single_output else predictions
        controller = self._prepare_controller(schema, X, Y.shape[1])
        with self._open_workers(len(Y)) as workers:
            if with_ranges:
                predictions = learn_with_ranges(controller, X, Y, schema, workers)
            else:
                predictions = controller.predict_then_learn(X, Y, schema.columns, workers)
        if not self._is_initialized:
            self.target_names_, self._is_single_output = targets.names, targets.is_single_output
        self._set_controller(schema, controller)
        return predictions[..., 0] if self._is_single_output else predictions

    def learn_one(self, x: Record, y: Any) -> None:
        """Learn from one row, with river's interface.

        Parameters
        ----------
        x : dict
            One row, by column name. An absent key is a missing value, and a new key adds a column.
        y : float or array-like of shape (target_count,)
            The finite target or targets.
        """
        schema, X = self._read_record(x, can_add_columns=True)
        if self._is_initialized and self._is_single_output and isinstance(y, float | int) and -1e15 < y < 1e15:
            return self._learn_row(schema, X, np.array([[y]], np.float64))
        with remap_row_errors([getattr(self, "n_rows_", 0)]):
            targets = read_targets([y], 1)
        self._learn_encoded(schema, X, targets)

    def predict_one(self, x: Record) -> Any:
        """Predict one row, with river's interface.

        Parameters
        ----------
        x : dict
            One row, by column name. An absent key is a missing value, and an unknown key is ignored.

        Returns
        -------
        float or ndarray of shape (target_count,)
            The prediction, which is an array if the targets were. Before the first row it is 0.0.
        """
        if not self._is_initialized:
            return 0.0
        prediction = self._controller.predict_row(self._read_record(x, can_add_columns=False)[1])
        return prediction.item() if self._is_single_output else prediction[0]

    def _adopt_base_model(self, model: Any) -> tuple[Network, Array]:
        self._is_single_output = model.is_single_output_
        return model.network_, model.fit_result_.loo_rmse

    def _write_fitted(self) -> Tree:
        return super()._write_fitted() | {"flat": self._is_single_output}

    def _read_fitted(self, tree: Tree) -> None:
        self._is_single_output = bool(tree["flat"])


register_with_river(OnlineRegressor, "Regressor")
