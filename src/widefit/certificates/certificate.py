"""The error bounds of one model, as numbers and as sentences."""

import json
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from widefit.conformal.quantiles import compute_min_marginal_row_count, compute_min_pac_row_count

TargetValues = Any  # a float, an array with one value per target, or None where it does not apply
# Format-1 files have no "is_grouped". They have this exact assumption instead, so it must never be reworded.
_FORMAT_1_GROUPED = "A draw is a whole group, and the statements are about a random row of a new group."
_MAX_LISTED_CLASSES = 5


def format_percent(fraction: float) -> str:
    """Format 0.9 as "90 %"."""
    return f"{100 * fraction:.10g} %"


def _round_conservatively(value: float, rounding: str = ROUND_CEILING) -> float:
    """Round to four significant digits, in the direction that keeps a bound valid."""
    return float(Context(4, rounding).create_decimal(f"{value:.15g}"))


def format_estimate(value: float) -> str:
    """Format with four significant digits, and no exponent between 1e-4 and 1e15."""
    return f"{float(f'{value:.4g}'):,.15g}"


def _format_upper_bound(value: float) -> str:
    return f"{_round_conservatively(value):,.15g}"


def _format_percent_bound(fraction: float) -> str:
    return format_percent(_round_conservatively(fraction))


def _format_min_coverage(fraction: float) -> str:
    return format_percent(_round_conservatively(fraction, ROUND_FLOOR))


class ClassCoverage(NamedTuple):
    """The coverage of prediction sets within one class.

    Attributes
    ----------
    label : str
        The class label, as text.
    rows : int
        The number of calibration rows of this class.
    min_coverage : float
        A lower bound on the probability that the set of a new row of this class contains it. The probability is over
        the calibration rows and the new row, given the classes of the calibration rows.
    """

    label: str
    rows: int
    min_coverage: float


def _format_class_bounds(classes: list[ClassCoverage], unit: str) -> str:
    """List the classes with the lowest bounds."""
    classes = sorted(classes, key=lambda item: item.min_coverage)
    items = [
        f"{_format_min_coverage(min_coverage)} for {label!r} ({rows:,} {unit}{'s' * (rows != 1)})"
        for label, rows, min_coverage in classes[:_MAX_LISTED_CLASSES]
    ]
    if omitted := classes[_MAX_LISTED_CLASSES:]:
        items.append(f"{_format_min_coverage(omitted[0].min_coverage)} for {len(omitted):,} more")
    return ", ".join(items)


@dataclass(frozen=True, eq=False)
class Certificate:
    """Bounds on the error of one model. `str` gives the statements and their assumptions.

    Each bound holds with probability `confidence` over the sampling of the calibration rows or, for a stream, over
    the stream. The probability applies to each statement and each target separately. A field that does not apply
    is None.

    Attributes
    ----------
    method : {"held out", "cv+", "running", "stopped"}
        The source of the bounds: a calibration set, CV+, a confidence sequence, or a sequential test of a snapshot.
    classes : bool
        Whether the model is a classifier.
    targets : tuple of str
        The names of the targets.
    confidence : float
        The probability that a statement is true.
    coverage : float
        The fraction of future errors that `error_bound` covers, for a regressor.
    rows : int
        The number of independent rows or groups that the bounds are computed from.
    assumptions : tuple of str
        The conditions under which the statements hold.
    guaranteed : bool
        False if the rows are known to be dependent. Every number is then an estimate.
    rows_needed : int
        The number of additional rows that a bound requires. For CV+, the number with which `Certified` would use
        a holdout split.
    error_bound : float, ndarray of shape (target_count,) or None
        For a regressor, a bound on a fraction `coverage` of future absolute errors. For a classifier, a bound on
        the error rate.
    rmse_bound : float, ndarray of shape (target_count,) or None
        A bound on the RMSE of errors that are clipped at `clip`.
    clip : float, ndarray of shape (target_count,) or None
        The clipping threshold. None with `target_range`, which makes clipping unnecessary.
    clipped_share : float, ndarray of shape (target_count,) or None
        A bound on the fraction of errors above `clip`.
    estimate : float, ndarray of shape (target_count,) or None
        The RMSE or error rate on the calibration rows, which is an estimate.
    coverage_floor : float or None
        For CV+, a lower bound on the probability, over the training rows and a new row, of covering that row.
    is_grouped : bool
        Whether the independent units are groups of rows.
    class_coverage : tuple of ClassCoverage, or None
        For a `Certified` classifier, a lower bound on the coverage of its sets within each class. It is a probability
        over the calibration rows and a new row, to which `confidence` does not apply. None for a format-1 file.

    Examples
    --------
    >>> import numpy as np
    >>> import widefit as wf
    >>> from sklearn.dummy import DummyRegressor
    >>> model = DummyRegressor().fit([[0]], [0])
    >>> certificate = wf.certify(model, np.arange(100)[:, None], np.arange(100.0))
    >>> certificate.format_statements()[0]
    'With 95 % confidence, at least 90 % of future errors are at most 95.'
    """

    method: Literal["held out", "cv+", "running", "stopped"]
    classes: bool
    targets: tuple[str, ...]
    confidence: float
    coverage: float
    rows: int
    assumptions: tuple[str, ...]
    guaranteed: bool = True
    rows_needed: int = 0
    error_bound: TargetValues = None
    rmse_bound: TargetValues = None
    clip: TargetValues = None
    clipped_share: TargetValues = None
    estimate: TargetValues = None
    coverage_floor: float | None = None
    is_grouped: bool = False
    class_coverage: tuple[ClassCoverage, ...] | None = None

    def _format_set_statements(self) -> list[str]:
        if self.class_coverage is None:
            return []
        classes, unit = list(self.class_coverage), "group" if self.is_grouped else "row"
        if self.method == "cv+":
            bounds = _format_class_bounds(classes, unit)
            return [f"Within a class, given its number of {unit}s, that probability is at least {bounds}."]
        coverage, min_count = format_percent(self.coverage), compute_min_marginal_row_count(self.coverage)
        lines = [
            f"{'The' if self.guaranteed else 'As an estimate, the'} {coverage} sets contain the true class with "
            f"probability at least {coverage}, over both the calibration rows and the new row."
        ]
        if not (small_classes := [item for item in classes if item.rows < min_count]):
            return [*lines, "The same applies within each class."]
        if len(small_classes) < len(classes):
            lines.append(f"The same applies within each class that has {min_count:,} or more calibration {unit}s.")
        details = f"this applies to {len(small_classes):,} of the {len(classes):,} classes"
        if len(small_classes) <= _MAX_LISTED_CLASSES:
            details = _format_class_bounds(small_classes, unit)
        return [
            *lines,
            f"Within a class that has n < {min_count:,} calibration {unit}s, given n, that probability is at least "
            f"n / (n + 1): {details}.",
        ]

    def _format_target_statements(self, target: int) -> list[str]:
        error_bound, rmse_bound, clip, clipped_fraction, estimate = (
            None if value is None else float(np.ravel(value)[target])
            for value in (self.error_bound, self.rmse_bound, self.clip, self.clipped_share, self.estimate)
        )
        prefix = f"With {format_percent(self.confidence)} confidence," if self.guaranteed else "As an estimate,"
        subject = "the {} on future rows"
        if self.method == "running":
            subject = "the expected {}, averaged over the rows so far,"
        lines = []
        if error_bound is not None and self.classes:
            lines.append(f"{prefix} {subject.format('error rate')} is at most {_format_percent_bound(error_bound)}.")
        elif error_bound is not None and error_bound < np.inf:
            coverage, bound = format_percent(self.coverage), _format_upper_bound(error_bound)
            lines.append(f"{prefix} at least {coverage} of future errors are at most {bound}.")
        if rmse_bound is not None:
            line = f"{prefix} {subject.format('RMSE')} is at most {_format_upper_bound(rmse_bound)}"
            if clip is not None:
                line += f", with errors clipped at {clip:,.6g}"
            if clipped_fraction is not None:
                line += f"; at most {_format_percent_bound(clipped_fraction)} of errors are clipped"
            lines.append(f"{line}.")
        if estimate is not None:
            metric = f"error rate: {100 * estimate:.1f} %" if self.classes else f"RMSE: {format_estimate(estimate)}"
            lines.append(f"Estimated {metric}, from out-of-sample predictions for {self.rows:,} rows.")
        name = self.targets[target] if self.targets[target].isprintable() else repr(self.targets[target])
        return [f"{name}: {line}" for line in lines] if len(self.targets) > 1 else lines

    def format_statements(self) -> list[str]:
        """Format the statements, without their assumptions.

        Returns
        -------
        list of str
            One statement per item.
        """
        lines = []
        if self.coverage_floor is not None:
            min_coverage = _format_min_coverage(self.coverage_floor)
            lines.append(
                f"The {format_percent(self.coverage)} {'sets' if self.classes else 'intervals'} (CV+) contain the "
                f"target with probability at least {min_coverage}, over both the training rows and the new row."
            )
        errors = [line for target in range(len(self.targets)) for line in self._format_target_statements(target)]
        sets = self._format_set_statements()
        lines += sets + errors if self.method == "cv+" else errors + sets
        unit = "groups" if self.is_grouped else "rows"
        if self.method == "cv+":
            min_count = compute_min_pac_row_count(self.coverage, self.confidence)
            alternative = f", or refit with {self.rows_needed:,} more {unit}" if self.rows_needed else ""
            lines.append(
                f"To bound this model's errors, use `certify` on {min_count:,} or more new {unit}{alternative}."
            )
        elif self.rows_needed:
            lines.append(f"A bound on the errors needs {self.rows_needed:,} more {unit}.")
        if len(self.targets) > 1:
            lines.append("The statements and intervals hold for each target separately, not jointly.")
        return lines

    def __str__(self) -> str:
        assumptions = (f"- {assumption}" for assumption in self.assumptions)
        return "\n".join([*self.format_statements(), "This assumes:", *assumptions])

    def to_dict(self) -> dict[str, Any]:
        """Convert the certificate to a dictionary that is valid as strict JSON.

        Returns
        -------
        dict
            The fields by name. An infinite value is the string "inf".
        """
        return {
            "method": self.method,
            "classes": self.classes,
            "targets": list(self.targets),
            "confidence": self.confidence,
            "coverage": self.coverage,
            "rows": self.rows,
            "assumptions": list(self.assumptions),
            "guaranteed": self.guaranteed,
            "rows_needed": self.rows_needed,
            "error_bound": _write_target_values(self.error_bound),
            "rmse_bound": _write_target_values(self.rmse_bound),
            "clip": _write_target_values(self.clip),
            "clipped_share": _write_target_values(self.clipped_share),
            "estimate": _write_target_values(self.estimate),
            "coverage_floor": self.coverage_floor,
            "is_grouped": self.is_grouped,
            "class_coverage": _write_class_coverage(self.class_coverage),
        }

    def to_json(self) -> str:
        """Convert the certificate to JSON.

        Returns
        -------
        str
            An object with the keys of `to_dict`, and the certificate's text under "statement".
        """
        return json.dumps(self.to_dict() | {"statement": str(self)}, indent=2)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Restore a certificate.

        Parameters
        ----------
        fields : dict
            The result of `to_dict`, or the parsed result of `to_json`.

        Returns
        -------
        Certificate
            A certificate with the same fields.
        """
        return cls(
            method=fields["method"],
            classes=fields["classes"],
            targets=tuple(map(str, fields["targets"])),
            confidence=fields["confidence"],
            coverage=fields["coverage"],
            rows=fields["rows"],
            assumptions=tuple(map(str, fields["assumptions"])),
            guaranteed=fields["guaranteed"],
            rows_needed=fields["rows_needed"],
            error_bound=_read_target_values(fields["error_bound"]),
            rmse_bound=_read_target_values(fields["rmse_bound"]),
            clip=_read_target_values(fields["clip"]),
            clipped_share=_read_target_values(fields["clipped_share"]),
            estimate=_read_target_values(fields["estimate"]),
            coverage_floor=fields["coverage_floor"],
            is_grouped=bool(fields.get("is_grouped", _FORMAT_1_GROUPED in fields["assumptions"])),
            class_coverage=_read_class_coverage(fields.get("class_coverage")),
        )


def _write_class_coverage(classes: tuple[ClassCoverage, ...] | None) -> Any:
    return classes and [{"label": item.label, "rows": item.rows, "min_coverage": item.min_coverage} for item in classes]


def _read_class_coverage(items: Any) -> tuple[ClassCoverage, ...] | None:
    if items is None:
        return None
    return tuple(ClassCoverage(str(item["label"]), int(item["rows"]), float(item["min_coverage"])) for item in items)


def _write_target_values(value: TargetValues) -> Any:
    return None if value is None else np.where(np.isinf(value), "inf", np.asarray(value, object)).tolist()


def _read_target_values(value: Any) -> TargetValues:
    return None if value is None else to_target_values(np.array(value, float))


def to_target_values(values: Any) -> TargetValues:
    """Return a float for one target, and an array for several."""
    return float(np.ravel(values)[0]) if np.size(values) == 1 else np.asarray(values, float)
