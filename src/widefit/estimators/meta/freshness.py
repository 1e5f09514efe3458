"""Detection of evaluation rows, or groups of rows, that a model was trained on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from widefit.data.schema import suppress_unseen_warnings
from widefit.data.table import to_array, to_table
from widefit.estimators.batch import BatchEstimator
from widefit.estimators.meta.base import BaseWrapper, get_calibration_history, unwrap_first_estimator
from widefit.estimators.online import OnlineEstimator
from widefit.model_selection.grouping import GroupLabels
from widefit.model_selection.sample import LabeledSample, align_sample, read_sample
from widefit.online.window import WINDOW_SIZE
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError, TrainingOverlapError

_FITTED_ATTRIBUTES = "best_estimator_", "estimator_", "estimators_", "calibrated_classifiers_"


@dataclass(frozen=True)
class _Component:
    """An estimator inside the model, and the rows as it would receive them. Those are computed lazily."""

    estimator: Any
    get_inputs: Callable[[], Any]
    get_targets: Callable[[], Array]  # `LabeledSample.Y`
    is_frozen: bool = False  # inside a FrozenEstimator
    is_foreign: bool = False  # inside another library's meta-estimator


def _generate_children(parent: _Component) -> Iterator[_Component]:
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.frozen import FrozenEstimator
    from sklearn.multioutput import MultiOutputRegressor
    from sklearn.pipeline import Pipeline

    model, get_inputs, get_targets = parent.estimator, parent.get_inputs, parent.get_targets

    def make_child(estimator: Any, **changes: Any) -> _Component:
        return replace(parent, estimator=estimator, is_foreign=True, **changes)

    if isinstance(model, BaseWrapper):
        yield from (replace(parent, estimator=member) for member in model.get_fitted_estimators(deep=False))
    elif isinstance(model, FrozenEstimator):
        yield replace(parent, estimator=model.estimator, is_frozen=True)
    elif isinstance(model, Pipeline):
        transforms = [step.transform for _, step in model.steps[:-1] if hasattr(step, "transform")]
        yield make_child(model[-1], get_inputs=cache(lambda: reduce(lambda X, f: f(X), transforms, get_inputs())))
    elif isinstance(model, TransformedTargetRegressor) and hasattr(model, "regressor_"):
        yield make_child(model.regressor_, get_targets=lambda: to_array(model.transformer_.transform(get_targets())))
    elif isinstance(model, MultiOutputRegressor) and hasattr(model, "estimators_"):
        yield make_child(model.estimators_[0], get_targets=lambda: get_targets()[:, :1])
    elif hasattr(model, "estimators_features_"):  # bagging
        for member, columns in zip(model.estimators_, model.estimators_features_, strict=True):
            yield make_child(member, get_inputs=lambda columns=columns: _select_columns(get_inputs(), columns))
    else:
        children = [getattr(model, name, None) for name in _FITTED_ATTRIBUTES]
        children += [model.estimator] if hasattr(model, "calibrators") else []  # a fold of CalibratedClassifierCV
        for child in children:
            yield from map(make_child, child if isinstance(child, list) else [] if child is None else [child])


def _select_columns(X: Any, columns: Array) -> Any:
    return (X.tocsr() if hasattr(X, "tocsr") else to_array(X))[:, columns]


def _generate_components(component: _Component) -> Iterator[_Component]:
    """Yield the fitted widefit estimators and wrappers at any depth."""
    estimator = component.estimator
    if isinstance(estimator, BaseWrapper) or (
        isinstance(estimator, BatchEstimator | OnlineEstimator) and hasattr(estimator, "schema_")
    ):
        yield component
    for child in _generate_children(component):
        yield from _generate_components(child)


def _find_components(model: Any, sample: LabeledSample, frozen_only: bool = False) -> list[_Component]:
    components = _generate_components(_Component(model, lambda: sample.X, lambda: sample.Y))
    return [component for component in components if component.is_frozen or not frozen_only]


def _encode_rows(component: _Component, model: Any, sample: LabeledSample) -> tuple[Any, Array]:
    """Return the inputs and targets in the encoding in which the component hashed its training rows."""
    estimator, Y = component.estimator, component.get_targets()
    if sample.classes is not None:
        classes, outer_classes = estimator.classes_.tolist(), np.asarray(getattr(model, "classes_", [])).tolist()
        if component.is_foreign and outer_classes and not set(classes) <= set(outer_classes):
            classes = outer_classes  # an ensemble replaces each label by its index
        indices = {label: index for index, label in enumerate(classes)}
        Y = np.array([indices.get(label, -1) for label in sample.classes.tolist()])[Y]
    with suppress_unseen_warnings():
        return estimator.schema_.encode_table(to_table(component.get_inputs())), Y


def _check_component(component: _Component, model: Any, sample: LabeledSample) -> str:
    estimator, (X, Y) = component.estimator, _encode_rows(component, model, sample)
    assumption: str = estimator.training_hashes_.check_overlap(X, Y)
    if isinstance(estimator, OnlineEstimator):
        if estimator.base_model_hashes_:
            estimator.base_model_hashes_.check_overlap(X, Y)
        if estimator.n_rows_ > WINDOW_SIZE:
            assumption += f" Only the last {WINDOW_SIZE:,} learned rows were compared."
    elif estimator.quantized_hashes_ and Y.shape[1] == len(estimator.target_names_):
        estimator.quantized_hashes_.check_overlap(X, Y)
    return assumption


def check_unseen(model: Any, sample: LabeledSample, frozen_only: bool = False) -> str:
    """Reject the training rows of any widefit estimator in `model`, and return the remaining assumption.

    With `frozen_only`, only estimators inside a `FrozenEstimator` are checked.
    """
    assumptions = []
    for component in _find_components(model, sample, frozen_only):
        if isinstance(component.estimator, BaseWrapper):
            continue
        try:
            assumption = _check_component(component, model, sample)
        except (InputError, AttributeError) as error:
            if isinstance(error, TrainingOverlapError) or not component.is_foreign:
                raise
            continue  # the meta-estimator passes this estimator different columns or targets
        caveat = " A step that encodes training rows differently, such as TargetEncoder, would hide them."
        assumptions.append(assumption + caveat * component.is_foreign)
    if assumptions:
        return assumptions[0]
    return (
        f"The rows are not training rows. For a {type(unwrap_first_estimator(model)).__name__}, this was not checked."
    )


def check_not_replayed(estimator: OnlineEstimator, X: Any, y: Any, row_count: int) -> None:
    """Reject the training rows of a stream's base model, and a table that mostly repeats the stream's window."""
    # Fewer than 10 matches are never significant at `min_rate=0.5`.
    checks_window = hasattr(estimator, "schema_") and row_count >= 10
    if not row_count or not (checks_window or estimator.base_model_hashes_):
        return
    sample = align_sample(estimator, read_sample(X, y, is_classifier(estimator)))
    rows = _encode_rows(_Component(estimator, lambda: sample.X, lambda: sample.Y), estimator, sample)
    if estimator.base_model_hashes_:
        estimator.base_model_hashes_.check_overlap(*rows)
    if checks_window:
        estimator.training_hashes_.check_overlap(*rows, min_rate=0.5)


def _check_groups(model: Any, sample: LabeledSample, groups: GroupLabels | None, frozen_only: bool) -> tuple[str, ...]:
    """Reject rows of the groups that `model` was trained on, and return the remaining assumptions."""
    known_hashes, requires_groups = [], False
    for component in _find_components(model, sample, frozen_only):
        estimator = component.estimator
        if isinstance(estimator, BaseWrapper):
            certificate, hashes = get_calibration_history(estimator)
            requires_groups |= certificate is not None and certificate.is_grouped
        elif isinstance(estimator, BatchEstimator):
            hashes = estimator.training_hashes_.group_hashes
            requires_groups |= hashes is not None and len(hashes) < estimator.n_rows_
        else:
            hashes = estimator.base_model_hashes_ and estimator.base_model_hashes_.group_hashes
        known_hashes += [] if hashes is None else [hashes]
    if groups is None:
        if requires_groups:
            raise InputError(
                "This model's rows came in groups, so `groups` (--group) is required, even if every row is its own "
                "group."
            )
        return ()
    if not known_hashes or groups.hashes is None:
        is_unchecked = requires_groups or not groups.are_singletons
        return ("No row belongs to a group that the model was trained on. This was not checked.",) * is_unchecked
    is_training_group = np.isin(groups.hashes, np.concatenate(known_hashes))
    if is_training_group.any():
        raise TrainingOverlapError(
            f"{is_training_group.sum():,} of these {len(sample.Y):,} rows, first row {is_training_group.argmax()} "
            "(counting from 0), belong to groups that the model was trained on. Use only rows of new "
            "groups, with labels that differ from those of the training groups."
        )
    return ()


def check_independence(
    model: Any, sample: LabeledSample, groups: GroupLabels | None, frozen_only: bool = False
) -> tuple[str, ...]:
    """Reject training rows and training groups of `model`, and return the assumptions that could not be verified."""
    return check_unseen(model, sample, frozen_only), *_check_groups(model, sample, groups, frozen_only)


def is_time_ordered(model: Any, sample: LabeledSample) -> bool:
    """Return whether an earlier certificate of `model` was an estimate on time-ordered rows."""
    certificates = (get_calibration_history(component.estimator)[0] for component in _find_components(model, sample))
    return any(certificate is not None and not certificate.guaranteed for certificate in certificates)
