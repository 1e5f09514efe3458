"""Grouping targets: which get a kernel of their own, and which are fitted jointly."""

from collections.abc import Iterator

import numpy as np

from widefit.data.dataset import Dataset
from widefit.network.network import add_networks
from widefit.solvers.config import FitConfig
from widefit.solvers.exact import solve_cholesky
from widefit.solvers.leave_one_out import LooResiduals
from widefit.solvers.selection import join_solver_names
from widefit.solvers.solution import FittedNetwork
from widefit.training.classification import select_scored_classes
from widefit.training.preparation import standardize_targets
from widefit.tuning import TARGET_GROUPS
from widefit.utils.arrays import Array


def _order_by_novelty(Y: Array) -> Iterator[int]:
    """Yield in turn the target that linear combinations of the earlier ones explain least (pivoted Gram-Schmidt)."""
    residuals, is_remaining = Y - Y.mean(axis=0), np.ones(Y.shape[1], bool)
    while is_remaining.any():
        norms = np.where(is_remaining, np.linalg.norm(residuals, axis=0), -1)
        target = int(np.argmax(norms >= norms.max() - 1e-9))  # the first, if they differ only by rounding
        is_remaining[target] = False
        yield target
        direction = residuals[:, target] / max(norms[target], 1e-9)
        residuals -= np.outer(direction, direction @ residuals)


class TargetGroups:
    """An iterable of the rows, configuration and random generator of each group of targets.

    Kernel ridge regression fits several targets one by one, for as long as their own kernels beat the earlier ones by
    leave-one-out loss. Each remaining target then joins the group of the kernel that fits it best. The next group thus
    depends on the earlier fits: call `record_fit` once per group. Any other model has one group.
    """

    def __init__(self, rows: Dataset, config: FitConfig, rng: np.random.Generator) -> None:
        self._rows, self._config, self._rng = rows, config, rng
        self._groups: list[list[int]] = []
        self._fits: list[FittedNetwork] = []
        self._featurized_rows = rows  # of the latest fit

    def __iter__(self) -> Iterator[tuple[Dataset, FitConfig, np.random.Generator]]:
        rows, config, target_count = self._rows, self._config, self._rows.Y.shape[1]
        if config.is_classification:
            classes = select_scored_classes(target_count)
            yield rows.select_targets(classes), config.select_targets(classes), self._rng
        elif target_count == 1 or config.fit_targets_jointly or not config.is_kernel_ridge:
            yield rows, config, self._rng
        else:
            generators = self._rng.spawn(target_count)
            for targets in self._generate_groups():
                self._groups.append(targets)
                yield rows.select_targets(targets), config.select_targets(targets), generators[targets[0]]

    def record_fit(self, fitted: FittedNetwork, featurized_rows: Dataset) -> None:
        """Record the current group's fit, and the rows that its kernel takes as input."""
        self._fits.append(fitted)
        self._featurized_rows = featurized_rows

    def _generate_groups(self) -> Iterator[list[int]]:
        Y, max_redundant_count = (
            standardize_targets(self._rows.Y, self._rows.weight)[2],
            TARGET_GROUPS.max_redundant_fits,
        )
        target_count, redundant_count = Y.shape[1], 0
        best_loss, best_kernel = np.full(target_count, np.inf), np.zeros(target_count, int)
        for target in _order_by_novelty(Y[: TARGET_GROUPS.sample_row_count]):
            weight_count = sum(fitted.network.unit_count for fitted in self._fits) * target_count
            is_full = weight_count > TARGET_GROUPS.max_weight_count and len(self._fits) > max_redundant_count
            if redundant_count == max_redundant_count or is_full:
                break
            yield [target]
            kernel = self._fits[-1].dominant_kernel
            if kernel is None or target_count <= max_redundant_count + 1:  # so few targets are all fitted separately
                continue
            sample = self._featurized_rows.select_rows(slice(self._config.preset.max_exact_rows // 2))
            solution = solve_cholesky(kernel.build_basis_from_rows(sample.X), Y[: len(sample)], sample.weight)
            losses = solution.loo_residuals.compute_loss(sample.weight, per_target=True)
            if TARGET_GROUPS.min_gain * losses[target] + TARGET_GROUPS.negligible_loss < best_loss[target]:
                best_kernel[losses < best_loss], best_loss = target, np.minimum(losses, best_loss)
                redundant_count = 0
            elif best_loss[target] < TARGET_GROUPS.max_explained_loss:
                redundant_count += 1
        best_kernel[[target for (target,) in self._groups]] = -1
        for index in np.unique(best_kernel[best_kernel >= 0]):
            yield np.flatnonzero(best_kernel == index).tolist()

    def join_fits(self) -> FittedNetwork:
        """Join the groups' networks into one that has all targets as outputs."""
        if not self._groups:
            return self._fits[0]
        row_count, target_count = min(len(fitted.loo_residuals.errors) for fitted in self._fits), self._rows.Y.shape[1]
        errors, networks = np.empty((row_count, target_count)), []
        for targets, fitted in zip(self._groups, self._fits, strict=True):
            errors[:, targets] = fitted.loo_residuals.errors[:row_count]
            networks.append(fitted.network.transform_outputs(np.eye(target_count)[targets]))
        solver = join_solver_names(fitted.solver for fitted in self._fits)
        pairs = zip(self._groups, self._fits, strict=True)
        members = tuple(member._replace(targets=tuple(group)) for group, fitted in pairs for member in fitted.members)
        return FittedNetwork(add_networks(networks), LooResiduals.from_primal(errors, 0), solver, {}, members=members)
