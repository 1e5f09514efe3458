"""The `--class-weight` option."""

import math
from typing import Any

import widefit

_MAX_LISTED_LABELS = 12


def parse_class_weight(values: list[str]) -> str | dict[str, float]:
    """Return "balanced", or the weights by label text. A label may contain "=", as in "<=50K=2"."""
    if values == ["balanced"]:
        return "balanced"
    weights: dict[str, float] = {}
    for value in values:
        label, _, text = value.rpartition("=")
        if not (label := label.strip()):
            raise widefit.InputError(
                f"--class-weight must be balanced alone, or LABEL=WEIGHT once for each label; got {value!r}."
            )
        try:
            weight = float(text)
        except ValueError:
            weight = math.nan
        if not 0 <= weight < math.inf:
            raise widefit.InputError(f"--class-weight for {label!r} must be a finite number, 0 or more; got {text!r}.")
        if label in weights:
            raise widefit.InputError(f"--class-weight has {label!r} twice. Give each label one weight.")
        weights[label] = weight
    return weights


def resolve_class_weight(class_weight: str | dict[str, float], table: Any) -> str | dict[Any, float]:
    """Return the `class_weight` parameter for a `TrainingTable`, from the result of `parse_class_weight`."""
    if table.task != "classification":
        raise widefit.InputError(
            "--class-weight requires classification, but the task is regression. If the target holds classes, use "
            "--task classification. To weight rows, use --weight."
        )
    if isinstance(class_weight, str):
        return class_weight
    labels = {str(label): label for label in sorted(table.y.column(0).unique().to_pylist())}
    for text in class_weight:
        if text not in labels:
            listed = ", ".join(map(repr, list(labels)[:_MAX_LISTED_LABELS]))
            omitted = f" and {len(labels) - _MAX_LISTED_LABELS:,} more" * (len(labels) > _MAX_LISTED_LABELS)
            hint = " Repeat the option for each label." * ("=" in text)
            raise widefit.InputError(f"--class-weight has {text!r}, but the classes are {listed}{omitted}.{hint}")
    # With a weight for every class, the estimator accepts training rows from which a rare class is absent.
    return {label: class_weight.get(text, 1.0) for text, label in labels.items()}
