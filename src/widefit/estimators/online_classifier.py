"""The online classifier."""

from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from widefit.data.labels import Labels, read_labels
from widefit.data.schema import Schema
from widefit.data.table import to_table
from widefit.estimators.classifier import NetworkClassifier, check_class_count
from widefit.estimators.online import OnlineEstimator, Record, register_with_river
from widefit.network.link import Link
from widefit.network.network import Network
from widefit.online.calibration import compute_calibration_end, create_score_transform, fit_link
from widefit.online.logits import LOGIT_SCALE, build_logit_link, fold_link
from widefit.serialization import network as network_format
from widefit.utils.arrays import Array, generate_slices
from widefit.utils.errors import InputError, remap_row_errors
from widefit.utils.saved_tree import Tree, read_array, require_valid

_MAX_CHUNK_CELL_COUNT = 2**20  # of the one-hot targets


class OnlineClassifier(ClassifierMixin, NetworkClassifier, OnlineEstimator):  # type: ignore[misc]
    """A one-hidden-layer network for classification that learns from a stream, row by row, in bounded memory.

    It fits the model of `OnlineRegressor` to one-hot targets, which is the concept learning of Rao et al. (1995), and
    calibrates probabilities by temperature scaling on recent rows. New labels may appear at any time, up to 1,000.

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
    classes_ : ndarray of shape (class_count,)
        The labels so far, sorted.
    target_names_ : list of str
        The name of the target, or "y" if it has none.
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
    Monitored : Adds a running bound on the error rate.
    WideClassifier : Fits a whole table.

    Notes
    -----
    `algorithm`, `units`, `n_units` and `random_state` are read at the first row. A call with an invalid row raises
    `InputError` and learns nothing. The model and its file contain the last 8,192 rows. A snapshot from `Monitored`
    also has a `certificate_`, until it learns more.

    Examples
    --------
    >>> import widefit as wf
    >>> model = wf.OnlineClassifier()
    >>> for index in range(100):
    ...     model.learn_one({"size": index % 10}, "small" if index % 10 < 5 else "large")
    >>> model.predict_one({"size": 8})
    'large'
    """

    _saved_name = "OnlineClassifier"
    _is_classification = True
    _target_indices: dict[Any, int]  # the one-hot target of each label, in order of first appearance
    _base_model_link: Link | None = None  # after `start_from` with least-squares scores, until a class is added
    _log_class_weights: Array | None = None  # after `start_from` with logits; of its classes, the first targets

    def _get_target_count(self) -> int:
        return len(self._target_indices)

    def _set_classes(self, classes: Array, target_indices: dict[Any, int]) -> None:
        self.classes_, self._target_indices = classes, target_indices
        self._class_order = np.array([target_indices[label] for label in classes.tolist()])  # the target of each class
        self._target_labels = classes[np.argsort(self._class_order)]  # the label of each target
        self._link_cache: dict[int, Link] = {}
        if self._base_model_link and len(self._base_model_link.offsets) != len(classes):
            self._base_model_link = None

    def _decode_targets(self, Y: Array) -> Array:
        return np.asarray(Y[:, self._class_order].argmax(axis=1))

    def _pad_log_class_weights(self, target_count: int) -> Array:
        """Return the log class weight of each target. A class that the batch model did not have gets weight 1."""
        assert self._log_class_weights is not None
        return np.append(self._log_class_weights, np.zeros(target_count - len(self._log_class_weights)))

    def _get_link(self) -> Link:
        if self._log_class_weights is not None:
            return build_logit_link(self._pad_log_class_weights(len(self.classes_))[self._class_order])
        if self._base_model_link:
            return self._base_model_link
        if (calibration_end := compute_calibration_end(self.n_rows_)) not in self._link_cache:
            link = fit_link(self._controller.window)
            self._link_cache.clear()
            self._link_cache[calibration_end] = link
        return self._link_cache[calibration_end]

    def _build_network(self) -> Network:
        matrix, shift = create_score_transform(self._class_order)
        network = self._controller.build_network().transform_outputs(matrix)
        return replace(network, bias=network.bias + shift, link=self._get_link())

    def _select_targets(self, scores: Array) -> Array:
        """Return the most probable target of each row. `scores` has only the classes that were known at that row."""
        if self._log_class_weights is not None:
            scores = LOGIT_SCALE * scores + self._pad_log_class_weights(scores.shape[1])
        elif self._base_model_link and len(self._base_model_link.offsets) == scores.shape[1]:
            matrix, shift = create_score_transform(np.arange(scores.shape[1]))
            scores = self._base_model_link.compute_logits(scores @ matrix + shift)
        indices: Array = scores.argmax(axis=1)
        return indices

    def _merge_classes(self, new: Array, name: str) -> Array:
        old = self.classes_ if self._is_initialized else new[:0]
        if len(old) and (old.dtype.kind in "OUS") != (new.dtype.kind in "OUS"):
            raise InputError(
                f"{name!r} has {new.tolist()[0]!r}, but earlier labels are like {old.tolist()[0]!r}. Use one type."
            )
        classes = np.union1d(old, new)
        check_class_count(len(classes), name)
        return classes

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn from the rows in order. The result does not depend on how a stream is split into calls.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (row_count, column_count)
            Numbers, text, booleans or dates, in any units. Values may be missing.
        y : array-like of shape (row_count,)
            Text, boolean or integer labels.
        classes : array-like of shape (class_count,), optional
            Labels to add to `classes_` before they appear. This is never required.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._learn_table(X, y, None if classes is None else read_labels(classes, len(classes)).classes)
        return self

    def _learn_table(self, X: Any, y: Any, declared: Array | None = None) -> Array:
        table = to_table(X)
        schema, encoded = self._read_table(table)
        if not table.row_count:
            return self.classes_[:0]
        return self._learn_encoded(schema, encoded, read_labels(y, table.row_count), declared)

    def _learn_encoded(self, schema: Schema, X: Array, labels: Labels, declared: Array | None = None) -> Array:
        """Predict and learn encoded rows. Each new label gets a target at its first row, or at once if `declared`."""
        declared = labels.classes[:0] if declared is None else declared
        classes = self._merge_classes(np.concatenate([labels.classes, declared]), labels.name)
        target_indices = dict(self._target_indices) if self._is_initialized else {}
        for label in declared.tolist():
            target_indices.setdefault(label, len(target_indices))
        known_count, batch_labels = len(target_indices), labels.classes.tolist()
        first_rows = zip(np.unique(labels.codes, return_index=True)[1], batch_labels, strict=True)
        new_label_rows = sorted(row for row, label in first_rows if label not in target_indices)
        for row in new_label_rows:
            target_indices[batch_labels[labels.codes[row]]] = len(target_indices)
        codes = np.array([target_indices[label] for label in batch_labels])[labels.codes]
        target_count = len(target_indices) if self._is_initialized else max(known_count, 1)
        controller = self._prepare_controller(schema, X, target_count)

        # A row with a new label is predicted without that label, so it is a segment of its own.
        boundaries = sorted({0, *new_label_rows, *(row + 1 for row in new_label_rows), len(codes)})
        predicted_targets = np.zeros(len(codes), int)
        with self._open_workers(len(codes)) as workers:
            for start, end in pairwise(boundaries):
                class_count = max(known_count, codes[start] + 1)
                while controller.target_count < class_count:
                    controller.add_class()
                for chunk in generate_slices(end - start, 1 + _MAX_CHUNK_CELL_COUNT // class_count):
                    rows = slice(start + chunk.start, start + chunk.stop)
                    Y = np.eye(class_count)[codes[rows]]
                    scores = controller.predict_then_learn(X[rows], Y, schema.columns, workers)
                    predicted_targets[rows] = self._select_targets(scores[:, :known_count]) if known_count else -1
                known_count = class_count
        if not self._is_initialized:
            self.target_names_ = [labels.name]
        if not self._is_initialized or len(classes) > len(self.classes_):
            self._set_classes(classes, target_indices)
        self._set_controller(schema, controller)
        predictions: Array = self._target_labels[predicted_targets]
        predictions[predicted_targets < 0] = "" if predictions.dtype == object else np.zeros((), predictions.dtype)
        return predictions

    def learn_one(self, x: Record, y: Any) -> None:
        """Learn from one row, with river's interface.

        Parameters
        ----------
        x : dict
            One row, by column name. An absent key is a missing value, and a new key adds a column.
        y : str, bool or int
            The label, which may be new.
        """
        schema, X = self._read_record(x, can_add_columns=True)
        if self._is_initialized and isinstance(y, str | int | float | np.generic) and y in self._target_indices:
            Y = np.zeros((1, len(self._target_indices)))
            Y[0, self._target_indices[y]] = 1
            return self._learn_row(schema, X, Y)
        with remap_row_errors([getattr(self, "n_rows_", 0)]):
            labels = read_labels([y], 1)
        self._learn_encoded(schema, X, labels)

    def _predict_scores(self, x: Record) -> Array:
        return self._controller.predict_row(self._read_record(x, can_add_columns=False)[1])

    def predict_one(self, x: Record) -> Any:
        """Predict the most probable class of one row, with river's interface.

        Parameters
        ----------
        x : dict
            One row, by column name. An absent key is a missing value, and an unknown key is ignored.

        Returns
        -------
        str, bool, int or None
            The label, or None before the first row.
        """
        if not self._is_initialized:
            return None
        return self._target_labels.item(self._select_targets(self._predict_scores(x))[0])

    def predict_proba_one(self, x: Record) -> dict[Any, float]:
        """Estimate the class probabilities of one row, with river's interface.

        Parameters
        ----------
        x : dict
            One row, by column name. An absent key is a missing value, and an unknown key is ignored.

        Returns
        -------
        dict
            The probability of each label in `classes_`. It is empty before the first row.
        """
        if not self._is_initialized:
            return {}
        matrix, shift = create_score_transform(self._class_order)
        (probabilities,) = self._get_link().compute_probabilities(self._predict_scores(x) @ matrix + shift)
        return dict(zip(self.classes_.tolist(), probabilities.tolist(), strict=True))

    def _adopt_base_model(self, model: Any) -> tuple[Network, Array]:
        network, class_count = model.network_, len(model.classes_)
        self._set_classes(model.classes_, {label: index for index, label in enumerate(model.classes_.tolist())})
        if network.link.is_linear:
            network, self._log_class_weights = fold_link(network, network.link)
            return network, np.ones(class_count)
        self._base_model_link = network.link
        if class_count == 2:  # the batch model has one score s, and the one-hot scores are (1 - s, s)
            network = network.transform_outputs(np.array([[-1.0, 1.0]])).scale_outputs(np.ones(2), np.array([1.0, 0.0]))
        return replace(network, link=None), np.ones(class_count)

    def _replace_state(self, other: Self) -> Self:
        super()._replace_state(other)
        self._base_model_link, self._log_class_weights = other._base_model_link, other._log_class_weights
        return self

    def _write_fitted(self) -> Tree:
        link = self._base_model_link and network_format.write_link(self._base_model_link)
        tree = {"classes": network_format.write_labels(self._target_labels), "link": link}
        return super()._write_fitted() | tree | {"log_class_weights": self._log_class_weights}

    def _read_fitted(self, tree: Tree) -> None:
        labels = network_format.read_labels(tree["classes"])
        require_valid(0 < len(labels) == len(set(labels.tolist())), "classes")
        score_count = 1 if len(labels) == 2 else len(labels)
        self._base_model_link = network_format.read_link(tree["link"], score_count) if tree["link"] else None
        if tree.get("log_class_weights") is not None:
            self._log_class_weights = read_array(tree, "log_class_weights", None)
            require_valid(len(self._log_class_weights) <= len(labels), "log_class_weights")
        self._set_classes(np.sort(labels), {label: index for index, label in enumerate(labels.tolist())})


register_with_river(OnlineClassifier, "Classifier")
