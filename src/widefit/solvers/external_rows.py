"""Training rows that are not in memory. They enter a fit only through sums of Gram statistics."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from widefit.data.dataset import Dataset
from widefit.solvers.design import GramStatistics

type StatisticsFunction = Callable[[Dataset], GramStatistics]


def _compute_transformed_statistics(
    transform: Callable[[Dataset], Dataset], compute_statistics: StatisticsFunction, rows: Dataset
) -> GramStatistics:
    return compute_statistics(transform(rows))


@dataclass(frozen=True)
class ExternalRows:
    """Rows in files or on other machines, each of weight 1."""

    row_count: int
    # One pass, in tiles. Its argument may be sent to other machines, so it must be picklable and small.
    accumulate_statistics: Callable[[StatisticsFunction], GramStatistics]

    def map_rows(self, transform: Callable[[Dataset], Dataset]) -> "ExternalRows":
        """Return the same rows, with `transform` applied to each tile as it is read."""

        def accumulate_transformed(compute_statistics: StatisticsFunction) -> GramStatistics:
            return self.accumulate_statistics(partial(_compute_transformed_statistics, transform, compute_statistics))

        return replace(self, accumulate_statistics=accumulate_transformed)
