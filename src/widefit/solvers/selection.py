"""The choice of the solver for the output weights."""

from collections.abc import Iterable

from widefit.data.dataset import Dataset
from widefit.network.sketches import DISTRIBUTIONS
from widefit.solvers.config import FitConfig
from widefit.solvers.sizing import LayerSizes
from widefit.tuning import SOLVER


def select_solver(rows: Dataset, sizes: LayerSizes, config: FitConfig) -> str:
    """Select a solver from the size of the problem.

    An iterative solver can fall back to a direct one, so `solver_` is taken from the solution and not from here:
    "conjugate_residual" to "nystroem" if few centers suffice, and "conjugate_gradient" to "cholesky" if it does not
    converge.
    """
    if config.penalty is not None:
        return config.penalty.solver_name
    is_in_memory, k = config.external_rows is None, sizes.component_count

    if config.units is None:
        is_every_row_center = is_in_memory and sizes.unit_count == len(rows)
        is_automatic, is_small = sizes.sketch == "auto", len(rows) <= config.preset.max_exact_rows
        if is_every_row_center and (sizes.sketch is None or (is_automatic and is_small)):
            return "cholesky"
        if is_automatic and is_every_row_center:
            return "conjugate_residual"
        return "conjugate_residual+nystroem" if is_automatic and sizes.unit_count > k else "nystroem"

    if is_in_memory and len(rows) <= k:
        return "cholesky_dual"
    # With many rows, a few passes that only evaluate the units can cost less than the Gram matrix.
    unit_cost = rows.X.shape[1] + (k if sizes.sketch in DISTRIBUTIONS else 0) + SOLVER.activation_cost
    is_cheaper = SOLVER.cg_expected_iterations * unit_cost * sizes.unit_count < k * k / 2
    is_tall = len(rows) > SOLVER.cg_min_row_factor * SOLVER.cg_rows_per_component * k
    can_iterate = is_in_memory and config.alpha and config.workers.device.name is None
    return "conjugate_gradient" if can_iterate and is_cheaper and is_tall else "cholesky"


def join_solver_names(names: Iterable[str]) -> str:
    """Name a model whose parts had these solvers: the distinct names in alphabetical order, joined by "+"."""
    return "+".join(sorted({part for name in names for part in name.split("+")}))
