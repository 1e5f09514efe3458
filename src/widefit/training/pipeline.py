"""The batch fit, from encoded rows to a network.

`docs/method.md` has the formulas of each step, and `widefit.tuning` the constants.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widefit.data.dataset import Dataset
from widefit.data.schema import Column
from widefit.network.network import Network
from widefit.solvers.config import FitConfig
from widefit.solvers.losses import Loss
from widefit.solvers.solution import FittedNetwork, MemberSummary
from widefit.training.classification import fit_link
from widefit.training.linear_model import fit_constant_model, fit_linear_model
from widefit.training.members.additive import fit_additive_member
from widefit.training.members.base import Member
from widefit.training.members.kernel import fit_kernel_member, fit_reweighted_kernel_member
from widefit.training.members.trained_layer import fit_trained_layer_member
from widefit.training.members.trees import fit_tree_member
from widefit.training.outliers import find_outliers
from widefit.training.preparation import (
    RegressionProblem,
    build_problem,
    is_recurrence_expected,
    move_rare_classes_first,
    prepare_rows,
)
from widefit.training.stacking import fit_stack, is_outclassed, select_loss, stack_members
from widefit.training.target_groups import TargetGroups
from widefit.tuning import ROWS, STACKING
from widefit.utils.arrays import Array, to_dense


class FitResult(NamedTuple):
    """A fitted network, with what an estimator reports about it."""

    network: Network
    sample: Array  # some distinct training rows, for importances
    loo_rmse: Array  # (target_count,): the root mean square leave-one-out residual
    details: dict[str, Array]  # see `FittedNetwork`
    solver: str | None = None  # None in a file that does not record it
    members: tuple[MemberSummary, ...] = ()
    loo_predictions: tuple[Array, Array] | None = None  # the leading rows' targets, and their predictions; not saved
    outlier_indices: tuple[int, ...] = ()  # of suspected outliers, by `Dataset.source_index`; not saved


def fit_model(rows: Dataset, columns: tuple[Column, ...], config: FitConfig, rng: np.random.Generator) -> FitResult:
    """Fit a regressor or, if `config.is_classification`, a classifier of the one-hot targets `rows.Y`.

    The default model is a stack of kernel ridge regression with a learned kernel, boosted trees, an additive model
    and a hidden layer trained by stochastic gradient.
    """
    # 1. Merge duplicate rows and shuffle them, so that any leading rows are a sample.
    distinct_rows, config = prepare_rows(rows, columns, config, rng)
    if config.is_classification:
        distinct_rows = move_rare_classes_first(distinct_rows)
    # Validation omits whole distinct rows, so it says little if they are few, or if new rows will repeat them.
    can_validate = len(distinct_rows) >= STACKING.min_row_count and not is_recurrence_expected(
        distinct_rows, len(rows), config.is_classification
    )

    # There is one group, unless a regression has several targets: these usually get a model each.
    groups = TargetGroups(distinct_rows, config, rng)
    for group_rows, group_config, group_rng in groups:
        # 2. Standardize the targets, and build numeric features from the columns.
        problem = build_problem(group_rows, columns, group_config)
        if problem.is_constant:
            fitted = fit_constant_model(problem, group_config.external_rows)
        elif not config.is_kernel_ridge:  # the user has chosen other `units` or another `penalty`
            fitted = fit_linear_model(problem, group_rng)
        elif not (config.use_stack and can_validate and group_rows.Y.shape[1] <= STACKING.max_output_count):
            fitted = problem.restore_units(fit_kernel_member(problem, group_rng)[1])
        else:
            # 3. Fit the members. The kernel member learns its kernel on minibatches, then solves on all rows.
            loss, loss_rows = select_loss(problem)
            if loss.is_quadratic:  # the kernel comes first, so that the others can stop early where it suffices
                kernel, kernel_fit = fit_kernel_member(problem, group_rng)
                others = _fit_other_members(problem, loss_rows, loss, group_rng, kernel)
            else:  # the others come first, because their stack initializes the kernel's Newton step
                others = _fit_other_members(problem, loss_rows, loss, group_rng, None)
                # Trees would pass a row's label to its neighbors' scores, and from there to its own validation score.
                smooth = [member for member in others if member.name != "trees"]
                pilot = fit_stack(smooth or others, loss_rows, loss).combined
                kernel, kernel_fit = fit_reweighted_kernel_member(problem, loss, pilot, group_rng)
            # 4. Select and weight the members by their validation scores, and add them into one network.
            fitted = stack_members([kernel, *others], kernel_fit, problem, loss_rows, loss)
        groups.record_fit(fitted, problem.rows)
    fitted = groups.join_fits()

    # 5. List suspected outliers. A classifier whose scores are not yet logits gets a calibrated link instead.
    if not config.is_classification:
        return _build_result(distinct_rows, fitted, find_outliers(distinct_rows, fitted, config.workers))
    link = fitted.network.link or fit_link(distinct_rows, fitted.loo_residuals, len(rows))
    return _build_result(distinct_rows, fitted._replace(network=replace(fitted.network, link=link)), ())


def _fit_other_members(
    problem: RegressionProblem, rows: Dataset, loss: Loss, rng: np.random.Generator, kernel: Member | None
) -> list[Member]:
    """Fit the members that can help. One that cannot be fitted to a table of this size is omitted."""
    features, config, workers = problem.features, problem.config, problem.config.workers.host_pool
    trees = fit_tree_member(rows, features, loss, config, rng, kernel)
    members = [trees, fit_additive_member(rows, features, loss, workers, rng)]
    epoch_count = config.preset.layer_epoch_count
    # Where the kernel is far ahead of the trees, the target is smooth and nearly noiseless, and a layer is no match.
    if epoch_count and not (kernel and is_outclassed(trees, kernel, rows, loss)):
        config.progress("Training a hidden layer", 1)
        members.append(fit_trained_layer_member(rows, features, loss, workers, rng, epoch_count=epoch_count))
    return [member for member in members if member and np.isfinite(member.validation_scores).all()]


def _build_result(rows: Dataset, fitted: FittedNetwork, outlier_indices: tuple[int, ...]) -> FitResult:
    errors = fitted.loo_residuals.errors
    weight = rows.weight[: len(errors), None]
    loo_rmse = np.hypot.reduce(errors * np.sqrt(weight / weight.sum()), initial=0)
    sample = to_dense(rows.X[: np.clip(ROWS.sample_cell_count // rows.X.shape[1], *ROWS.sample_row_range)]).copy()
    Y = rows.Y[: min(len(sample), len(errors))].copy()
    loo_predictions = (Y, Y - errors[: len(Y)]) if len(Y) > 1 else None
    return FitResult(
        fitted.network,
        sample,
        loo_rmse,
        fitted.details,
        fitted.solver,
        fitted.members,
        loo_predictions,
        outlier_indices,
    )
