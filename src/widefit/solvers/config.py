"""The user's choices for a fit, and its execution context. The tuning constants are in `widefit.tuning`."""

from dataclasses import dataclass, replace
from functools import partial

from widefit.data.dataset import Dataset
from widefit.network.units.specs import UnitSpec
from widefit.solvers.external_rows import ExternalRows
from widefit.solvers.penalties.specs import Penalty
from widefit.tuning import PRESETS, Preset
from widefit.utils.parallel import SERIAL_POOL, WorkerPool
from widefit.utils.progress import ProgressReporter, ignore_progress


@dataclass(frozen=True)
class FitConfig:
    """The validated parameters of an estimator. None, or "auto" for `sketch`, leaves a choice to the fit."""

    preset: Preset = PRESETS["balanced"]
    units: UnitSpec | None = None  # None for kernel units
    unit_count: int | None = None
    sketch: str | None = "auto"
    component_count: int | None = None
    alpha: float | None = None
    penalty: Penalty | None = None  # None for ridge
    workers: WorkerPool = SERIAL_POOL
    progress: ProgressReporter = ignore_progress
    external_rows: ExternalRows | None = None  # the rows that are not in memory
    max_concurrent_tiles: int | None = None
    is_classification: bool = False  # whether the targets are one-hot
    use_stack: bool = False  # whether the user has left the model to the fit: no `units`, size, `alpha` or `penalty`
    fit_targets_jointly: bool = False  # whether several regression targets must use the same kernel
    weight_unit: float = 1.0  # what the sample weights have been divided by

    def select_targets(self, targets: list[int] | slice) -> "FitConfig":
        """Return the configuration of a fit to only these targets."""
        select = partial(Dataset.select_targets, targets=targets)
        return replace(self, external_rows=self.external_rows and self.external_rows.map_rows(select))

    @property
    def external_row_count(self) -> int:
        """The number of training rows that are not in memory."""
        return self.external_rows.row_count if self.external_rows else 0

    @property
    def has_fixed_size(self) -> bool:
        """Whether the user has set `n_units`, `n_components` or `sketch`."""
        return self.sketch != "auto" or self.unit_count is not None or self.component_count is not None

    @property
    def is_kernel_ridge(self) -> bool:
        """Whether the model has kernel units under the ridge penalty."""
        return self.units is None and self.penalty is None
