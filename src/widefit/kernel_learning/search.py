"""The search over candidate kernels: which are learned for a table, and which are kept."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from widefit.data.dataset import Dataset
from widefit.kernel_learning.factors import Factors, build_factor_grid, compute_scale_bounds, find_factors
from widefit.kernel_learning.feature_elimination import eliminate_features
from widefit.kernel_learning.lbfgs import optimize_lbfgs
from widefit.kernel_learning.objective import KernelObjective
from widefit.kernel_learning.parameterization import BankParameterization, KnotGrid, build_knot_grid
from widefit.kernel_learning.pca import compose_with_pca_map, fit_pca_map
from widefit.kernel_learning.variational import (
    VariationalSchedule,
    fit_variational_posterior,
    initialize_screened_posterior,
)
from widefit.network.features import Features, build_identity_features
from widefit.preprocessing.screening import screen_features
from widefit.solvers.config import FitConfig
from widefit.solvers.exact import solve_cholesky
from widefit.solvers.kernel_averaging import compute_averaging_weights
from widefit.solvers.kernel_layer import Kernel
from widefit.solvers.leave_one_out import compute_loo_path
from widefit.solvers.solution import KernelSolution
from widefit.tuning import (
    CUBIC_BANKS,
    FACTORIAL,
    FLEXIBLE_BANKS,
    LARGE_TABLE_CANDIDATES,
    OPTIMIZER,
    PCA_CANDIDATE,
    SEARCH,
    SMALL_TABLE_CANDIDATES,
    SMOOTH_BANKS,
    STATIONARY_BANKS,
    BankConfig,
    CandidateConfig,
)
from widefit.utils.arrays import Array
from widefit.utils.parallel import SERIAL_POOL, WorkerPool
from widefit.utils.progress import ProgressCallback


class KernelCandidate(NamedTuple):
    """A kernel, evaluated by an exact solve on the leading rows."""

    kernel: Kernel
    solution: KernelSolution
    loss: float  # the mean squared leave-one-out residual


type Ensemble = list[tuple[KernelCandidate, float]]  # with stacking weights


def _find_min_loss(candidates: Sequence[KernelCandidate]) -> float:
    return min(candidate.loss for candidate in candidates)


class KernelSearch:
    """Learns kernels on `rows`, which are in random order and have standardized targets. No feature is constant."""

    def __init__(self, rows: Dataset, features: Features, config: FitConfig) -> None:
        # Batches of a few hundred rows are faster on the CPU than on a GPU.
        self.rows, self.features, self.config = rows, features, replace(config, workers=config.workers.host_pool)
        self.validation_count = min(SEARCH.validation_row_count, config.preset.max_exact_rows)
        self.train_indices = np.flatnonzero(rows.weight >= SEARCH.min_relative_weight * min(1, rows.weight.max()))
        F, piece_counts = features(rows.X), sorted({bank.piece_count for bank in FLEXIBLE_BANKS + CUBIC_BANKS})
        self.pca_map = fit_pca_map(F[self.train_indices], rows.Y[self.train_indices], features)
        grids = self.config.workers.map_tasks(partial(self._build_grid, F), piece_counts)
        self.grids = dict(zip(piece_counts, grids, strict=True))

    def learn_ensemble(self, rng: np.random.Generator) -> Ensemble:
        """Learn the kernels of a small table, solve them on all rows, and return those with a stacking weight."""
        row_count, config, preset = len(self.rows), self.config, self.config.preset
        batch_size = row_count if row_count <= OPTIMIZER.full_batch_factor * preset.batch_size else preset.batch_size
        schedule = VariationalSchedule(preset.step_count, batch_size, use_common_scale=config.is_classification)
        specs = list(SMALL_TABLE_CANDIDATES[: preset.small_table_kernel_count])
        specs += [PCA_CANDIDATE] * (SEARCH.pca_candidate_count if self.pca_map else 0)
        callback, generators = (
            config.progress("Learning the input map", preset.step_count * len(specs)),
            rng.spawn(len(specs)),
        )

        def learn_candidate(index: int) -> KernelCandidate:
            kernel = self._fit_variational(specs[index], schedule, generators[index], SERIAL_POOL, callback)
            return self._evaluate_kernel(kernel, row_count)

        candidates = config.workers.map_tasks(learn_candidate, range(len(specs)))
        (flexible, cubic), pca_candidates = candidates[:2], candidates[preset.small_table_kernel_count :]
        is_smooth = cubic.loss < min(SEARCH.max_smooth_loss, SEARCH.max_cubic_loss_ratio * flexible.loss)
        if is_smooth and not config.is_classification and len(self.features) < row_count:
            candidates.append(self._fit_smooth(row_count))
        is_distinct = row_count >= SEARCH.min_linear_rows and self.rows.weight.mean() < SEARCH.max_linear_mean_weight
        if config.alpha is None and is_distinct and (linear := self._fit_linear(_find_min_loss(candidates))):
            candidates.append(linear)
        if pca_candidates and _find_min_loss(pca_candidates) < SEARCH.pca_loss_ratio * _find_min_loss(candidates):
            candidates = pca_candidates

        weights = compute_averaging_weights(np.array([candidate.loss for candidate in candidates]))
        ensemble = [(candidate, weight) for candidate, weight in zip(candidates, weights, strict=True) if weight]
        return [(factorial, 1.0)] if (factorial := self._fit_factorial(lambda: ensemble)) else ensemble

    def learn_kernel(self, rng: np.random.Generator, candidate_index: int = 0) -> Kernel:
        """Learn one kernel for a large table, starting from `LARGE_TABLE_CANDIDATES[candidate_index]`."""
        if not self.rows.Y.any():  # nothing to learn from
            return self._build_initial_kernel(FLEXIBLE_BANKS)
        kernel = self._learn_large_table_kernel(LARGE_TABLE_CANDIDATES[candidate_index], rng)
        factorial = self._fit_factorial(lambda: [(self._evaluate_kernel(kernel, self.validation_count), 1.0)])
        return factorial.kernel if factorial else kernel

    def _learn_large_table_kernel(self, spec: CandidateConfig, rng: np.random.Generator) -> Kernel:
        config, preset = self.config, self.config.preset
        schedule = VariationalSchedule(
            preset.step_count, preset.large_batch_size, OPTIMIZER.large_table_batch_count, config.is_classification
        )
        callback = config.progress("Learning the input map", preset.step_count * (2 if self.pca_map else 1))
        kernel = self._fit_variational(spec, schedule, rng, config.workers, callback)
        get_loss = cache(lambda: self._evaluate_kernel(kernel, self.validation_count).loss)
        if self.pca_map:
            pca_kernel = self._fit_variational(PCA_CANDIDATE, schedule, rng, config.workers, callback)
            if self._evaluate_kernel(pca_kernel, self.validation_count).loss < SEARCH.pca_loss_ratio * get_loss():
                return pca_kernel
        is_noisy = kernel.ridge >= SEARCH.min_noisy_ridge * kernel.kernel_variance
        if not is_noisy and not config.is_classification and get_loss() < SEARCH.max_smooth_loss:
            smooth = self._fit_smooth(self.validation_count)
            if smooth.loss < SEARCH.max_smooth_loss_ratio * get_loss():
                return smooth.kernel
        reduced = eliminate_features(kernel, self.rows.X[: self.validation_count])
        selected = reduced if reduced and self._is_elimination_safe(reduced, get_loss()) else kernel
        if not is_noisy:
            return selected
        # Move the Gaussian's weight to the Matérn 5/2 term, which has the same curvature at distance 0.
        mixture_weights = tuple(p + p[3] * np.array([0, 0, 1, -1]) for p in selected.kernel_mixture_weights)
        return replace(selected, kernel_mixture_weights=mixture_weights)

    def _build_grid(self, F: Array, piece_count: int) -> KnotGrid:
        grid = build_knot_grid(F, piece_count)
        return grid._replace(positions=grid.positions[self.train_indices])

    def _build_objective(
        self, banks: Sequence[BankConfig], features: Features | None = None, grid: KnotGrid | None = None
    ) -> KernelObjective:
        """Build the objective on the training rows, by default with the table's features and their quantile knots."""
        features = self.features if features is None else features
        parameterizations = [
            BankParameterization(bank, features, grid or self.grids[bank.piece_count]) for bank in banks
        ]
        return KernelObjective(parameterizations, self.rows.Y[self.train_indices], self.rows.weight[self.train_indices])

    def _build_initial_kernel(self, banks: Sequence[BankConfig]) -> Kernel:
        objective = self._build_objective(banks)
        return objective.build_kernel(np.zeros(objective.parameter_count))

    def _evaluate_kernel(self, kernel: Kernel, row_count: int) -> KernelCandidate:
        rows = self.rows.select_rows(slice(row_count))
        solution = solve_cholesky(kernel.build_basis_from_rows(rows.X), rows.Y, rows.weight)
        return KernelCandidate(kernel, solution, max(float(solution.loo_residuals.compute_loss(rows.weight)), 1e-30))

    def _fit_variational(
        self,
        spec: CandidateConfig,
        schedule: VariationalSchedule,
        rng: np.random.Generator,
        workers: WorkerPool,
        callback: ProgressCallback,
    ) -> Kernel:
        """Return the kernel at the mean of the variational posterior."""
        if pca_map := self.pca_map if spec.use_pca else None:
            grid = self._build_grid(pca_map(self.rows.X), 1)
            objective = self._build_objective(spec.banks, build_identity_features(pca_map.coordinate_count), grid)
        else:
            objective = self._build_objective(spec.banks)
        initial = initialize_screened_posterior(objective) if spec.use_screening else None
        posterior = fit_variational_posterior(objective, schedule, rng, workers, callback, initial)
        kernel = objective.build_kernel(posterior.mean)
        return compose_with_pca_map(pca_map, kernel) if pca_map else kernel

    def _optimize_objective(self, objective: KernelObjective, upper_bounds: Array | None = None) -> Array:
        preset = self.config.preset
        callback = self.config.progress("Smoothing", preset.lbfgs_max_iterations)
        return optimize_lbfgs(objective, preset.lbfgs_row_count, preset.lbfgs_max_iterations, callback, upper_bounds)

    def _fit_smooth(self, row_count: int) -> KernelCandidate:
        """Fit SMOOTH_BANKS to convergence. Its loss is corrected for the optimism that this causes."""
        objective = self._build_objective(SMOOTH_BANKS)
        candidate = self._evaluate_kernel(objective.build_kernel(self._optimize_objective(objective)), row_count)
        log_optimism = min(SEARCH.smooth_optimism * len(self.features) / len(candidate.solution.weights), 50)
        return candidate._replace(loss=candidate.loss * np.exp(log_optimism))

    def _fit_linear(self, best_loss: float) -> KernelCandidate | None:
        """Fit linear ridge regression, unless its loss, on a learned kernel's scale, far exceeds `best_loss`."""
        rows = self.rows
        kernel = replace(self._build_initial_kernel(CUBIC_BANKS), input_maps=(), kernel_mixture_weights=())
        sqrt_weight = np.sqrt(rows.weight)[:, None]
        S, Y = sqrt_weight * kernel.embed_rows(rows.X).linear_coordinates, sqrt_weight * rows.Y
        is_wide = S.shape[1] >= len(S)
        eigenvalues, Q = np.linalg.eigh(S @ S.T if is_wide else S.T @ S)
        ridges = eigenvalues[-1] * np.geomspace(*SEARCH.linear_ridge_grid)
        eigenvalues = np.maximum(eigenvalues, 1e-15 * eigenvalues[-1])
        Q = Q if is_wide else S @ Q / np.sqrt(eigenvalues)
        filters = eigenvalues[:, None] / (eigenvalues[:, None] + ridges)
        losses = compute_loo_path(Q, filters, Y.T @ Q, np.ones(len(Y)), Y) / (Y.shape[1] * rows.weight.sum())
        factor = SEARCH.linear_loss_factor / (1 + SEARCH.linear_optimism * len(self.features) / len(rows))
        if factor * losses.min() > SEARCH.max_linear_loss_ratio * best_loss:
            return None
        candidate = self._evaluate_kernel(replace(kernel, ridge=float(ridges[losses.argmin()])), len(rows))
        return candidate._replace(loss=factor * candidate.loss)

    def _is_elimination_safe(self, reduced: Kernel, full_loss: float) -> bool:
        """Test that `reduced` is as good on the validation rows, and no eliminated feature predicts its errors."""
        validation_count = self.validation_count
        candidate = self._evaluate_kernel(reduced, validation_count)
        if candidate.loss > SEARCH.elimination_max_loss_ratio * full_loss:
            return False
        row_count = validation_count + SEARCH.elimination_cell_count // len(self.features)
        test = self.rows.select_rows(slice(validation_count, row_count))
        network = reduced.build_basis_from_rows(self.rows.X[:validation_count]).build_network(
            candidate.solution.weights
        )
        residuals = np.vstack(
            [candidate.solution.loo_residuals.errors, test.Y - network.predict(test.X, self.config.workers)]
        )
        kept = np.concatenate([self.features.find_indices(input_map.features) for input_map in reduced.input_maps])
        eliminated = self.features.select_features(np.setdiff1d(np.arange(len(self.features)), kept))
        return not screen_features(
            eliminated(self.rows.X[:row_count]), residuals, SEARCH.elimination_false_positives
        ).any()

    def _fit_factorial(self, get_ensemble: Callable[[], Ensemble]) -> KernelCandidate | None:
        """Return a stationary kernel if the table is a factorial design and that kernel is preferable to the ensemble.

        The data cannot validate anything between the levels, so the stationary model is assumed to be right there. It
        is selected unless it loses more on the levels than the ensemble deviates from it between them.
        """
        factors = None if self.config.is_classification else find_factors(self.rows.X, self.features)
        if factors is None:
            return None
        ensemble = get_ensemble()
        loss = min(member.loss for member, _ in ensemble)
        if loss > SEARCH.max_smooth_loss and not factors.is_complete:
            return None
        stationary = self._fit_stationary(factors, len(ensemble[0][0].solution.weights))
        on_levels, between_levels = (
            sum(weight * self._predict_targets(member, X) for member, weight in ensemble)
            - self._predict_targets(stationary, X)
            for X in (factors.on_levels, factors.between_levels)
        )
        errors, one_minus_leverage = stationary.solution.loo_residuals
        unexplained = np.mean((errors * one_minus_leverage[:, None]) ** 2) - loss
        excess_loss = max(stationary.loss - loss, FACTORIAL.unexplained_penalty * unexplained)
        return stationary if excess_loss < np.mean((between_levels - on_levels) ** 2) else None

    def _fit_stationary(self, factors: Factors, row_count: int) -> KernelCandidate:
        grid = build_factor_grid(self.features(self.rows.X), factors.is_logarithmic)
        objective = self._build_objective(
            STATIONARY_BANKS, grid=grid._replace(positions=grid.positions[self.train_indices])
        )
        theta = self._optimize_objective(objective, compute_scale_bounds(objective, factors.level_counts))
        fitted = self._evaluate_kernel(objective.build_kernel(theta), row_count)
        theta[objective.get_parameter_slice(0, "scale")] -= np.log(FACTORIAL.length_scale_factor)
        smoother = self._evaluate_kernel(objective.build_kernel(theta), row_count)
        return smoother if smoother.loss < fitted.loss + FACTORIAL.negligible_loss else fitted

    def _predict_targets(self, candidate: KernelCandidate, X: Array) -> Array:
        kernel, weights = candidate.kernel, candidate.solution.weights
        return kernel.build_basis_from_rows(self.rows.X[: len(weights)]).compute_matvec(kernel.embed_rows(X), weights)
