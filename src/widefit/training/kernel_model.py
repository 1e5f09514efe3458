"""Learning the kernels, and solving kernel ridge regression."""

from dataclasses import replace

import numpy as np

from widefit.data.dataset import Dataset
from widefit.kernel_learning.search import KernelSearch
from widefit.network.features import Features
from widefit.network.sketches import make_sketch, make_subsampling_sketch
from widefit.solvers.config import FitConfig
from widefit.solvers.design import DesignMatrix
from widefit.solvers.exact import solve_cholesky
from widefit.solvers.iterative import (
    build_preconditioner,
    compute_preconditioner_rank,
    select_reduced_centers,
    solve_conjugate_residual,
)
from widefit.solvers.kernel_averaging import SolvedKernel, WeightedKernel, average_kernels
from widefit.solvers.kernel_layer import KernelBasis
from widefit.solvers.nystroem import build_nystroem_system, solve_nystroem
from widefit.solvers.selection import select_solver
from widefit.solvers.sizing import LayerSizes, compute_layer_sizes, compute_max_centers
from widefit.solvers.solution import FittedNetwork, KernelSolution
from widefit.training.preparation import RegressionProblem
from widefit.tuning import SOLVER
from widefit.utils.arrays import compute_rms


def _create_search(rows: Dataset, features: Features, config: FitConfig) -> KernelSearch:
    return KernelSearch(rows.select_rows(slice(compute_max_centers(len(features), config))), features, config)


def learn_kernels(problem: RegressionProblem, rng: np.random.Generator) -> list[WeightedKernel]:
    """Learn the kernels to average: weighted by leave-one-out loss on a small table, and equally on a large one."""
    config = problem.config
    search = _create_search(problem.rows, problem.features, config)
    if config.has_fixed_size or config.external_rows:
        return [WeightedKernel(search.learn_kernel(rng), 1.0)]
    if len(problem.rows) == len(search.rows) <= config.preset.max_exact_rows:
        return [WeightedKernel(member.kernel, weight, member.solution) for member, weight in search.learn_ensemble(rng)]
    kernel_count = config.preset.large_table_kernel_count
    return [WeightedKernel(search.learn_kernel(rng, index), 1 / kernel_count) for index in range(kernel_count)]


def build_kernel_design(rows: Dataset, features: Features, config: FitConfig, rng: np.random.Generator) -> DesignMatrix:
    """Learn one kernel, and return its sketched basis, for `WideFeatures` and penalties other than ridge."""
    sizes = compute_layer_sizes(len(rows), len(features), config)
    kernel = replace(_create_search(rows, features, config).learn_kernel(rng), device=config.workers.device)
    basis = kernel.build_basis_from_rows(rows.X[: sizes.unit_count])
    return DesignMatrix(basis, make_sketch(sizes.sketch, sizes.component_count, sizes.unit_count, rng))


def solve_kernels(kernels: list[WeightedKernel], problem: RegressionProblem, rng: np.random.Generator) -> FittedNetwork:
    """Solve each kernel's ridge regression on all rows, with the solver that suits the table, and average them."""
    sizes = compute_layer_sizes(len(problem.rows), len(problem.features), problem.config)
    solver = select_solver(problem.rows, sizes, problem.config)
    return average_kernels([solve_kernel_ridge(kernel, problem, sizes, solver, rng) for kernel in kernels])


def solve_kernel_ridge(
    learned: WeightedKernel, problem: RegressionProblem, sizes: LayerSizes, solver: str, rng: np.random.Generator
) -> SolvedKernel:
    """Solve for one kernel's output weights with the `solver` from `select_solver`. The leading rows are centers."""
    rows, config = problem.rows, problem.config
    kernel, solution = replace(learned.kernel, device=config.workers.device), learned.solution
    if config.alpha is not None:
        kernel, solution = replace(kernel, ridge=config.alpha * kernel.kernel_variance), None
    basis = kernel.build_basis_from_rows(rows.X[: sizes.unit_count])
    if solver == "cholesky":
        solution = solution or solve_cholesky(basis, rows.Y, rows.weight)
    elif solver == "nystroem":
        sketch = make_sketch(sizes.sketch, sizes.component_count, len(basis), rng)
        solution = solve_nystroem(build_nystroem_system(basis, sketch, None, config.workers), rows, config)
    else:
        basis, solution = _solve_iteratively(basis, rows, sizes.component_count, solver, config, rng)
    if len(basis) > SOLVER.min_float32_units:
        tolerance = SOLVER.prediction_rounding * compute_rms(solution.loo_residuals.errors)
        basis = basis.reduce_precision(solution.weights, tolerance)
    return SolvedKernel(learned, basis, solution)


def _solve_iteratively(
    basis: KernelBasis, rows: Dataset, component_count: int, solver: str, config: FitConfig, rng: np.random.Generator
) -> tuple[KernelBasis, KernelSolution]:
    """Return the centers that are kept, and their weights. If few centers suffice, only the Nyström solver is run."""
    preset, workers, center_rows = config.preset, config.workers, rows.select_rows(slice(len(basis)))
    preconditioner = build_preconditioner(basis, center_rows.weight, workers)

    feature_count = basis.centers.linear_coordinates.shape[1]
    rank = compute_preconditioner_rank(len(rows) + config.external_row_count)
    reduced_count = min(component_count, feature_count + SOLVER.reduced_rank_factor * rank)
    min_count = SOLVER.min_reduced_centers_per_feature * feature_count
    if config.unit_count is None and min_count < reduced_count < SOLVER.max_reduced_fraction * len(basis):
        indices = select_reduced_centers(preconditioner, center_rows.Y, center_rows.weight, reduced_count, rng)
        if indices is not None:
            del preconditioner  # it is as large as the tiles of the Nyström pass
            return _solve_on_centers(basis.select_centers(indices), rows, config)

    callback = config.progress("Refining the weights", preset.max_iterations)
    initial = solve_conjugate_residual(
        basis,
        preconditioner,
        center_rows.Y,
        center_rows.weight,
        preset.tolerance,
        preset.max_iterations,
        workers,
        callback,
    )
    del preconditioner
    if solver == "conjugate_residual":
        return basis, initial

    # Warm-start the Nyström solve on all rows from the iterative solution on the centers.
    tolerance = SOLVER.warm_start_rounding * compute_rms(initial.loo_residuals.errors)
    fast_basis = basis.reduce_precision(initial.weights, tolerance)
    if not _check_full_basis_improves_loss(fast_basis, initial, rows, component_count, config):
        return _solve_on_centers(basis.select_centers(slice(component_count)), rows, config)
    system = build_nystroem_system(fast_basis, make_subsampling_sketch(component_count), initial.weights, workers)
    # The initial weights were fitted to the leading rows, so only their own leave-one-out residuals are valid.
    return basis, KernelSolution(solve_nystroem(system, rows, config).weights, initial.loo_residuals, solver)


def _solve_on_centers(basis: KernelBasis, rows: Dataset, config: FitConfig) -> tuple[KernelBasis, KernelSolution]:
    """Run the Nyström solver with every center of `basis` as a component."""
    system = build_nystroem_system(basis, make_subsampling_sketch(len(basis)), None, config.workers)
    return basis, solve_nystroem(system, rows, config)


def _check_full_basis_improves_loss(
    basis: KernelBasis, solution: KernelSolution, rows: Dataset, component_count: int, config: FitConfig
) -> bool:
    """Test whether all centers predict later rows better than `component_count` do, both fitted to the centers' rows.

    If not, neither the pass over a large table nor predictions need evaluate them, which is most of their cost.
    """
    center_count, (min_test_count, max_test_count) = len(basis), SOLVER.full_basis_test_row_range
    is_pass_cheap = len(rows) + config.external_row_count < SOLVER.min_full_basis_test_ratio * center_count
    if config.unit_count is not None or len(rows) < center_count + min_test_count or is_pass_cheap:
        return True
    center_rows, in_memory_config = rows.select_rows(slice(center_count)), replace(config, external_rows=None)
    reduced_fit = _solve_on_centers(basis.select_centers(slice(component_count)), center_rows, in_memory_config)
    test = rows.select_rows(slice(center_count, center_count + max_test_count))
    full_loss, reduced_loss = (
        test.weight @ ((units.build_network(fit.weights).predict(test.X, config.workers) - test.Y) ** 2).sum(axis=1)
        for units, fit in ((basis, solution), reduced_fit)
    )
    return bool(reduced_loss > (1 + SOLVER.min_full_basis_gain) * full_loss)
