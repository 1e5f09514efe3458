"""A fitted model's size, members, input columns and stored data, as attributes and as text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from widefit.certificates.certificate import format_estimate
from widefit.certificates.comparison import ConstantComparison, compare_with_constant
from widefit.estimators.batch import BatchEstimator
from widefit.estimators.meta.base import merge_member_schemas, unwrap_estimators
from widefit.estimators.meta.certified import Certified
from widefit.estimators.online import OnlineEstimator
from widefit.training.pruning.probes import has_centers
from widefit.utils.errors import InputError

_FORMAT_SUFFIXES = {",": ", decimal comma", "dmy": ", day first", "mdy": ", month first", "ymd": ", year first"}
_MAX_LISTED_CLASSES = 12


def _escape_name(name: str) -> str:
    """A name from a file may contain terminal control sequences."""
    return name if name.isprintable() else repr(name)


def _format_table(rows: Sequence[Sequence[str]], text_column_count: int) -> list[str]:
    """Return indented lines, with the first `text_column_count` columns aligned left and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "".join(f"  {cell:{'<' if k < text_column_count else '>'}{widths[k]}}" for k, cell in enumerate(row))
        for row in rows
    ]


class AveragedMember(NamedTuple):
    """One member of a model's stack. Under CV+, the numbers are means over the folds.

    Attributes
    ----------
    name : str
    weight : float
        The stacking weight, which is 0 for a dropped member.
    validation_loss : float
        Its estimated log loss, or RMSE as a fraction of the target's standard deviation. NaN if it was not evaluated.
    target_names : tuple of str
        The targets to which these numbers apply.
    """

    name: str
    weight: float
    validation_loss: float
    target_names: tuple[str, ...]


def _summarize_members(estimators: list[Any]) -> list[AveragedMember] | None:
    """Average `members_` over the estimators that have a stack. They may differ in members and in groups of targets."""
    if not (stacks := [estimator.members_ for estimator in estimators if getattr(estimator, "members_", None)]):
        return None
    targets_by_members: dict[tuple[tuple[str, float, float | None], ...], list[str]] = {}
    for target, target_name in enumerate(estimators[0].target_names_):
        members, averages = [member for stack in stacks for member in stack if target in member.targets], []
        stack_count = sum(any(target in member.targets for member in stack) for stack in stacks)
        for name in dict.fromkeys(member.name for member in members):
            weights, losses = np.array([(m.weight, m.validation_loss) for m in members if m.name == name], float).T
            loss = float(losses[np.isfinite(losses)].mean()) if np.isfinite(losses).any() else None  # NaN is no key
            averages.append((name, float(weights.sum() / stack_count), loss))
        targets_by_members.setdefault(tuple(averages), []).append(target_name)
    return [
        AveragedMember(name, weight, np.nan if loss is None else loss, tuple(target_names))
        for averages, target_names in targets_by_members.items()
        for name, weight, loss in averages
    ]


class ColumnSummary(NamedTuple):
    """How a model reads one input column.

    Attributes
    ----------
    name : str
    kind : {"number", "category", "date"}
    category_count : int
        0 unless `kind` is "category".
    column_format : {".", ",", "dmy", "mdy", "ymd"} or None
        The decimal mark or date order of the training file, if it determined one.
    importance : float
        The column's entry in `feature_importances_`.
    """

    name: str
    kind: str
    category_count: int
    column_format: str | None
    importance: float


class ModelSummary:
    """A description of a fitted model. `print` it for the text of `widefit info`.

    Parameters
    ----------
    model : estimator
        A fitted widefit regressor or classifier, optionally inside `Certified` or `Monitored`.

    Attributes
    ----------
    task : {"regression", "classification"}
    target_names : list of str
    members : list of AveragedMember or None
        The members of the stack. None for a model without one.
    columns : list of ColumnSummary
        In order of decreasing importance.
    unit_count, row_count : int
        The numbers of hidden units and training rows. For CV+, those of the first fold's model.
    certificate : Certificate or None
    class_metrics : ClassMetrics or None
        The estimated AUC, log loss and recall by class of a `Certified` classifier.

    Raises
    ------
    InputError
        If `model` is unfitted, or is not a widefit regressor or classifier.

    Examples
    --------
    >>> import numpy as np
    >>> import widefit as wf
    >>> X = np.random.default_rng(0).random((50, 2))
    >>> summary = wf.ModelSummary(wf.WideRegressor(effort="fast").fit(X, X[:, 1]))
    >>> summary.row_count, summary.columns[0].kind
    (50, 'number')
    """

    def __init__(self, model: Any) -> None:
        self._model, self._estimators = model, unwrap_estimators(model)
        first = self._estimators[0]
        if not isinstance(first, BatchEstimator | OnlineEstimator) or not hasattr(first, "n_rows_"):
            raise InputError(f"`model` must be a fitted widefit regressor or classifier; got {model!r}.")
        schema = merge_member_schemas(model)
        formats = schema.file_format.column_formats
        columns = (
            ColumnSummary(column.name, column.kind, len(column.categories), formats.get(column.name), float(importance))
            for column, importance in zip(schema.columns, model.feature_importances_, strict=True)
        )
        self.columns = sorted(columns, key=lambda column: -column.importance)
        self.unit_count, self.row_count = first.n_units_, first.n_rows_
        self.certificate = getattr(model, "certificate_", None)
        self.task = "classification" if hasattr(first, "classes_") else "regression"
        self.target_names, self.members = list(first.target_names_), _summarize_members(self._estimators)
        self.class_metrics = model.class_metrics_ if isinstance(model, Certified) else None

    def compare_with_constant(self) -> ConstantComparison | None:
        """Estimate the error of the model, and of the best constant prediction, on the calibration set.

        Returns
        -------
        ConstantComparison or None
            None unless the model is a `Certified`.
        """
        if not isinstance(self._model, Certified):
            return None
        calibration_set = self._model.held_out_
        actual, is_classification = calibration_set.actual, hasattr(self._model, "classes_")
        predicted = calibration_set.predictions.reshape(actual.shape)
        return compare_with_constant(actual, predicted, calibration_set.weights, is_classification)

    def describe_comparison(self) -> str:
        """Format the result of `compare_with_constant`, and `class_metrics`.

        Returns
        -------
        str
            A heading, one line per target, and a table of up to 12 classes. Empty unless the model is a `Certified`.
        """
        if (comparison := self.compare_with_constant()) is None:
            return ""
        names, lines = self._model.target_names_, [f"On {len(self._model.held_out_.rows):,} calibration rows:"]
        for index, name in enumerate(names):
            prefix = f"{_escape_name(name)}: " if len(names) > 1 else ""
            lines.append(f"  {prefix}{comparison.describe_target(index)}")
        if metrics := self.class_metrics:
            lines += [f"  {statement}" for statement in metrics.format_statements()]
            rows = [(_escape_name(label), *cells) for label, *cells in metrics.format_table(_MAX_LISTED_CLASSES)]
            lines += [f"  {line}" for line in _format_table(rows, 1)]
            if omitted_count := len(metrics.labels) - len(rows[1:]):
                lines.append(f"    These have the lowest recall. `widefit info --json` lists {omitted_count:,} more.")
        return "\n".join(lines)

    def describe_members(self) -> str:
        """Format `members` as a table.

        Returns
        -------
        str
            Empty for a model without a stack.
        """
        if not self.members:
            return ""
        rows = [["targets", "member", "weight", "validation loss"]]
        for name, weight, loss, target_names in self.members:
            targets = _escape_name(target_names[0]) + f" and {len(target_names) - 1} more" * (len(target_names) > 1)
            loss_text = "n/a" if np.isnan(loss) else format_estimate(loss)
            rows.append([targets, _escape_name(name), f"{weight:.3f}" if weight else "dropped", loss_text])
        has_target_groups = any(len(member.target_names) < len(self.target_names) for member in self.members)
        lines = _format_table(rows, 2) if has_target_groups else _format_table([row[1:] for row in rows], 1)
        heading = "Its members, averaged over the models:" if len(self._estimators) > 1 else "Its members:"
        return "\n".join([heading, *lines])

    def describe_size(self) -> str:
        """Format the targets and the numbers of units and training rows.

        Returns
        -------
        str
        """
        first, model_count = self._estimators[0], len(self._estimators)
        subject = f"Predicts {', '.join(map(_escape_name, first.target_names_))}"
        if hasattr(first, "classes_"):
            subject += f" ({len(self._model.classes_)} classes)"
        if model_count > 1:
            return f"{subject} by the average of {model_count} models, each fitted on about {self.row_count:,} rows."
        size = f"{self.unit_count:,} units" if self.unit_count else "a linear model"
        return f"{subject} with {size}, fitted on {self.row_count:,} rows."

    def describe_columns(self, max_count: int | None = None) -> str:
        """Format `columns` as a table.

        Parameters
        ----------
        max_count : int, optional
            The maximum number of columns to list. By default, all.

        Returns
        -------
        str
        """
        rows = [("column", "read as", "importance")]
        for column in self.columns[:max_count]:
            suffix = _FORMAT_SUFFIXES.get(column.column_format or "", "")
            kind = f"category of {column.category_count}" if column.kind == "category" else column.kind + suffix
            rows.append((_escape_name(column.name), kind, f"{column.importance:.1%}"))
        lines = _format_table(rows, 2)
        if omitted_count := len(self.columns) - len(rows[1:]):
            lines.append(f"  and {omitted_count} more, which `widefit info` lists")
        return "\n".join(lines)

    def _describe_centers(self) -> str:
        first = self._estimators[0]
        if not any(has_centers(estimator.network_) for estimator in self._estimators):
            return "It has no centers."
        if getattr(first.units, "centres", None) is not None:
            return "Its centers are those given in `units`, which may be training rows."
        if isinstance(first, BatchEstimator) and first.has_synthetic_centers_:
            return "Its centers are not training rows."
        if isinstance(first, BatchEstimator) and first.pruning_:  # format-1 pruning could leave a center on its row
            return "Its centers may be training rows. Prune it again to replace them."
        return "Its centers are training rows, transformed reversibly."

    def _describe_stored_data(self) -> str:
        centers, row_count = self._describe_centers(), self._estimators[0].n_stored_rows_
        if isinstance(self._estimators[0], OnlineEstimator):
            return f"{centers} It holds its last {row_count:,} rows and targets, for resuming."
        return f"{centers} It holds {row_count:,} raw input rows, which a new save omits." if row_count else centers

    def __str__(self) -> str:
        pruning = getattr(self._estimators[0], "pruning_", None)
        sections = self.describe_size(), self.describe_members(), pruning, self._describe_stored_data()
        lines = [repr(self._model), *sections, self.describe_columns(), self.certificate]
        return "\n".join(map(str, filter(None, lines)))
