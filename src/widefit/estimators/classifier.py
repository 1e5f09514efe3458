"""The batch classifier, and the prediction methods of all classifiers."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin

from widefit.data.labels import read_labels
from widefit.data.schema import infer_schema
from widefit.data.table import to_table
from widefit.data.targets import read_weights
from widefit.estimators.base import NetworkEstimator
from widefit.estimators.batch import BatchEstimator, create_dataset, open_fit_config
from widefit.network.link import Link
from widefit.network.network import Network
from widefit.serialization import network as network_format
from widefit.solvers.sizing import check_memory
from widefit.training.out_of_core import OutOfCoreData
from widefit.training.pipeline import fit_model
from widefit.utils import validation
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError
from widefit.utils.saved_tree import Tree, require_valid

MAX_CLASS_COUNT = 1000


def check_class_count(class_count: int, target_name: str) -> None:
    """Raise `InputError` if a target has too many classes."""
    if class_count > MAX_CLASS_COUNT:
        raise InputError(
            f"{target_name!r} has {class_count:,} classes, and the limit is {MAX_CLASS_COUNT:,}. Merge rare classes."
        )


class NetworkClassifier(NetworkEstimator):
    """The prediction methods of `WideClassifier` and `OnlineClassifier`."""

    classes_: Array

    def _get_link(self) -> Link:
        assert self.network_.link is not None
        return self.network_.link

    def predict_proba(self, X: Any) -> Array:
        """Estimate the probability of each class.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (row_count, column_count)
            Rows with the training columns. Named columns are matched by name.

        Returns
        -------
        ndarray of shape (row_count, class_count)
            The probabilities, in the order of `classes_`.
        """
        scores = self._evaluate_network(Network.predict, X)
        return self._get_link().compute_probabilities(scores)

    def predict_log_proba(self, X: Any) -> Array:
        """Estimate the natural logarithm of the probability of each class.

        It is computed from the logits, so it is finite where `predict_proba` underflows to 0.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (row_count, column_count)
            Rows with the training columns. Named columns are matched by name.

        Returns
        -------
        ndarray of shape (row_count, class_count)
            The log probabilities, in the order of `classes_`.
        """
        scores = self._evaluate_network(Network.predict, X)
        return np.asarray(log_softmax(self._get_link().compute_logits(scores), axis=1))

    def decision_function(self, X: Any) -> Array:
        """Compute the calibrated logits.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (row_count, column_count)
            Rows with the training columns. Named columns are matched by name.

        Returns
        -------
        ndarray of shape (row_count,) or (row_count, class_count)
            For two classes, the log odds of `classes_[1]`. Otherwise the log probabilities, up to a constant in each
            row.
        """
        scores = self._evaluate_network(Network.predict, X)
        logits = self._get_link().compute_logits(scores)
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits

    def predict(self, X: Any) -> Array:
        """Predict the most probable class.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (row_count, column_count)
            Rows with the training columns. Named columns are matched by name.

        Returns
        -------
        ndarray of shape (row_count,)
            Elements of `classes_`.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        labels: Array = self.classes_[class_indices]
        return labels


class WideClassifier(ClassifierMixin, NetworkClassifier, BatchEstimator):  # type: ignore[misc]
    """A wide one-hidden-layer network for classification on tables, with calibrated probabilities.

    By default it fits the stack of `WideRegressor` under the logistic or softmax likelihood. Other models are fitted to
    one-hot targets by least squares, and their scores are calibrated on leave-one-out predictions.

    Parameters
    ----------
    effort : {"fast", "balanced", "best"}, default="balanced"
        The preset that trades training time for accuracy.
    units : {"auto", "distance", "softmax", "sigmoid", "wavelet", "grid"} or object, default="auto"
        The type of hidden unit, by name or as a `Softmax`, `Sigmoid`, `Wavelet` or `Grid`. "auto" is the stack,
        unless a size or `alpha` is given. "distance" is kernel units alone, centered on training rows, with a learned
        input map. The other types are drawn once and stay fixed.
    n_units : int or "auto", default="auto"
        The number of units in each bank. Kernel units require at least as many distinct rows.
    sketch : {"auto", "gaussian", "rademacher", "achlioptas", "sparse", "sample"} or None, default="auto"
        The random projection that compresses the unit values to `n_components` columns. None does not compress.
    n_components : int or "auto", default="auto"
        The size of the sketch. It is at most the number of units, and must be "auto" if `sketch` is None.
    alpha : float or "auto", default="auto"
        The nonnegative strength of the ridge penalty. "auto" selects it from the data.
    class_weight : dict, "balanced" or None, default=None
        Factors that multiply the odds of each class after calibration, so that the probabilities are those of a
        population with these weights. A class that is not in the dict has weight 1. "balanced" uses the reciprocal of
        each class's total sample weight.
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
    classes_ : ndarray of shape (class_count,)
        The sorted labels.
    coef_ : ndarray of shape (1, component_count) or (class_count, component_count)
        The output weights of the sketched unit values, before calibration. Two classes have one row. Not defined for
        kernel units, for a constant model, or after pruning.
    alpha_ : ndarray of shape (1,) or (class_count,)
        The ridge strength, for each row of `coef_`.
    members_ : tuple of MemberSummary, or None
        The name, weight and estimated validation loss of each member of the stack. None if the model is no stack.
    solver_ : str or None
        The algorithm that computed the output weights: "cholesky", "conjugate_residual" or "nystroem" for kernel units;
        "cholesky", "cholesky_dual" or "conjugate_gradient" for fixed units; "mean" for a constant model; "distillation"
        after pruning. Several are joined by "+". None if a loaded file does not record it.
    target_names_ : list of str
        The name of the target, or "y" if it has none.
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
    Certified : Adds prediction sets and error bounds.
    OnlineClassifier : Learns from a stream.

    Examples
    --------
    >>> import numpy as np
    >>> import widefit as wf
    >>> X = np.random.default_rng(0).uniform(-1, 1, (150, 2))
    >>> y = np.where(np.hypot(*X.T) < 0.7, "inner", "outer")
    >>> model = wf.WideClassifier(effort="fast").fit(X, y)
    >>> model.predict([[0.0, 0.1], [0.9, 0.9]]).tolist()
    ['inner', 'outer']
    >>> model.predict_proba(X).shape
    (150, 2)
    """

    _saved_name = "WideClassifier"

    def __init__(
        self,
        *,
        effort: str = "balanced",
        units: Any = "auto",
        n_units: int | str = "auto",
        sketch: str | None = "auto",
        n_components: int | str = "auto",
        alpha: float | str = "auto",
        class_weight: Any = None,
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
        self.alpha = alpha
        self.class_weight = class_weight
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
        y : array-like of shape (row_count,)
            Text, boolean or integer labels of at most 1,000 classes, with none missing.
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
        """
        return self._fit_dataset(X, y, None, sample_weight)

    def _fit_dataset(self, X: Any, y: Any, out_of_core: OutOfCoreData | None, sample_weight: Any = None) -> Self:
        table = to_table(X)
        schema, labels = infer_schema(table), read_labels(y, table.row_count)
        class_count, row_count = len(labels.classes), table.row_count
        check_class_count(class_count, labels.name)
        description = f"A fit of {class_count} classes on {row_count:,} rows"
        check_memory(description, 32.0 * class_count * row_count, "Use fewer classes or rows.")
        weights = read_weights(sample_weight, row_count)
        dataset = create_dataset(schema, table, np.eye(class_count)[labels.codes], weights)
        log_class_weights = self._compute_log_class_weights(labels.classes.tolist(), dataset.weight @ dataset.Y)
        with open_fit_config(self) as config:
            config = out_of_core.update_config(config, schema, labels.classes) if out_of_core else config
            rng = validation.create_random_generator(self.random_state)
            fit = fit_model(dataset, schema.columns, replace(config, is_classification=True), rng)
        assert fit.network.link is not None
        link = fit.network.link.apply_class_weights(log_class_weights)
        self.classes_, self.target_names_ = labels.classes, [labels.name]
        fit = fit._replace(network=replace(fit.network, link=link))
        self._set_training_result(schema, fit, replace(dataset, Y=dataset.Y.argmax(axis=1)), out_of_core)
        return self

    def _compute_log_class_weights(self, labels: list[Any], class_totals: Array) -> Array:
        """Compute the logit offsets for `class_weight`. A class without sample weight gets probability 0."""
        class_weight, weights = self.class_weight, np.ones(len(labels))
        if isinstance(class_weight, dict):
            unknown_labels = [label for label in class_weight if label not in labels]
            if unknown_labels and len(class_weight) - len(unknown_labels) < len(labels):
                raise InputError(f"class_weight has {unknown_labels[0]!r}, but the classes are {labels}.")
            weights[:] = [
                validation.check_nonnegative_float(f"class_weight[{label!r}]", class_weight.get(label, 1))
                for label in labels
            ]
        elif validation.check_choice("class_weight", class_weight, (None, "balanced")):
            weights = class_totals.max() / np.where(class_totals > 0, class_totals, np.inf)
        weights[class_totals == 0] = 0
        if not weights.any():
            raise InputError("class_weight is 0 for every class. At least one must be positive.")
        return np.log(weights, out=np.full(len(labels), -1e6), where=weights > 0)

    def _write_fitted(self) -> Tree:
        return super()._write_fitted() | {"classes": network_format.write_labels(self.classes_)}

    def _read_fitted(self, tree: Tree) -> None:
        super()._read_fitted(tree)
        self.classes_ = network_format.read_labels(tree["classes"])
        require_valid(self.network_.link and len(self._get_link().offsets) == len(self.classes_), "classes")
