"""Opening table files for training, before the task is known."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from widefit.data.leakage import generate_leakage_warnings
from widefit.data.targets import read_targets, to_target
from widefit.estimators.batch import get_batch_estimator, get_estimator_task, open_estimator_source
from widefit.estimators.classifier import WideClassifier
from widefit.estimators.meta.certified import Certified
from widefit.estimators.regressor import WideRegressor
from widefit.io.options import ReadOptions
from widefit.training.out_of_core import DEFAULT_MEMORY_GB, TrainingSource
from widefit.utils.errors import InputError
from widefit.utils.validation import check_choice

TASKS = ("auto", "regression", "classification")


class TrainingTable:
    """Typed training data, as `open_training_table` yields it.

    Attributes
    ----------
    X, y : pyarrow.Table
        The inputs and targets: all rows, or a uniform sample if the table exceeds `memory`.
    groups : pyarrow.Table or None
        The `group` column.
    task : {"regression", "classification"}
    row_count : int
        The number of rows in the source, including those outside the sample.
    estimator : WideRegressor or WideClassifier
        An unfitted estimator for `task`, with `estimator_params`.
    """

    def __init__(
        self, source: TrainingSource, estimator: Any, *, group: str | None, time: str | None, weight: str | None
    ) -> None:
        self._source, self.X, self.y, self.estimator = source, source.X, source.y, estimator
        self.task = "classification" if source.is_classification else "regression"
        self.row_count = len(self.y) + source.out_of_core.scan.unsampled_row_count
        if (group or time or weight) and self.row_count > len(self.y):
            raise InputError(
                f"`group`, `time` and `weight` need every row in memory, and {len(self.y):,} of {self.row_count:,} "
                "fit. Increase `memory`."
            )
        self.groups, self._times, weights = (
            source.out_of_core.sample.select([name]) if name else None for name in (group, time, weight)
        )
        self._weights = None if weights is None else read_targets(weights, len(weights)).values[:, 0]

    def find_leakage(self) -> list[str]:
        """Find input columns that look like identifiers or nearly equal a target.

        Returns
        -------
        list of str
            One message per finding.
        """
        return list(generate_leakage_warnings(self.X, self.y, self._source.is_classification))

    def fit_model(self, model: Any) -> Any:
        """Fit a model to all rows of the source. Call it before the table is closed.

        Parameters
        ----------
        model : WideRegressor, WideClassifier or Certified
            `estimator`, or a `Certified` around it. Only `Certified` uses the `group` and `time` columns.

        Returns
        -------
        estimator
            `model`, fitted.

        Raises
        ------
        InputError
            If `model` has another type, or is not an estimator for `task`.
        """
        estimator = get_batch_estimator(model, "fit_model")
        if get_estimator_task(estimator) != self.task:
            raise InputError(
                f"The table's task is {self.task!r}, but `model` is a {type(estimator).__name__}. Use the table's "
                "`estimator`, or pass another `task` to open_training_table."
            )
        split_columns = {"groups": self.groups, "time": self._times} if isinstance(model, Certified) else {}
        y, out_of_core = to_target(self.y), self._source.out_of_core
        return model._fit_dataset(self.X, y, out_of_core, sample_weight=self._weights, **split_columns)


@contextmanager
def open_training_table(
    source: Any,
    target: str | Sequence[str],
    *,
    task: str = "auto",
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    group: str | None = None,
    time: str | None = None,
    weight: str | None = None,
    memory: float | None = DEFAULT_MEMORY_GB,
    scheduler: Any = None,
    estimator_params: Mapping[str, Any] | None = None,
    **read_options: Any,
) -> Iterator[TrainingTable]:
    """Open a table for training, as `widefit fit` does.

    Unlike `fit_table`, it can infer the task, and it reads groups, times and weights from columns.

    Parameters
    ----------
    source : path-like, list of path-like or dask.dataframe.DataFrame
        CSV, Excel or Parquet files, directories or globs.
    target : str or list of str
        The columns to predict.
    task : {"auto", "regression", "classification"}, default="auto"
        "auto" infers the task from the target's values.
    drop, categorical : list of str, default=()
        Columns to ignore, and columns to read as categories.
    group, time, weight : str, optional
        The columns of group labels, times and sample weights. Only `time` is also an input. Each requires that the
        table fit in `memory`.
    memory : float or None, default=1.5
        The memory budget in gigabytes. None reads every row.
    scheduler : distributed.Client or str, optional
        A Dask client, or its scheduler's address.
    estimator_params : dict, optional
        Parameters that `WideRegressor` and `WideClassifier` both accept. They determine the sample's size and seed.
    **read_options
        `separator`, `encoding`, `sheet`, `header_row`, `decimal`, `dates` and `missing`, as for `fit_table`.

    Yields
    ------
    TrainingTable
        Inside the `with` block, an error in a row is reported with its file and row number.

    Examples
    --------
    >>> import widefit as wf
    >>> with open("rows.csv", "w") as file:
    ...     print("x,y", *(f"{index},{index**0.5}" for index in range(40)), sep="\\n", file=file)
    >>> with wf.open_training_table("rows.csv", "y", estimator_params={"effort": "fast"}) as table:
    ...     model = table.fit_model(table.estimator)
    >>> table.task, model.n_rows_
    ('regression', 40)
    """
    options = ReadOptions.from_options(read_options, "open_training_table", ["task", "drop", "categorical", "memory"])
    params = dict(estimator_params or {})
    regressor = WideRegressor(**params).set_params(verbose=False)  # only sizes the sample
    with open_estimator_source(
        regressor,
        source,
        replace(options, text_columns=[group] if group else []),
        target,
        check_choice("task", task, TASKS),
        # The group is not an input, because new rows belong to new groups.
        drop=[*([drop] if isinstance(drop, str) else drop), *filter(None, [group, weight])],
        categorical=categorical,
        memory=memory,
        scheduler=scheduler,
        extra_columns=list(filter(None, [group, time, weight])),
    ) as training_source:
        estimator = (WideClassifier if training_source.is_classification else WideRegressor)(**params)
        yield TrainingTable(training_source, estimator, group=group, time=time, weight=weight)
