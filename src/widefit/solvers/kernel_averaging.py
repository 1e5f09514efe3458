"""The kernel member: a convex combination of kernel models, weighted by their leave-one-out losses.

It is below `training` because the kernel search compares a factorial model with the average.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widefit.network.network import add_networks
from widefit.solvers.kernel_layer import Kernel, KernelBasis
from widefit.solvers.leave_one_out import LooResiduals
from widefit.solvers.selection import join_solver_names
from widefit.solvers.solution import FittedNetwork, KernelSolution
from widefit.tuning import SEARCH
from widefit.utils.arrays import Array


class WeightedKernel(NamedTuple):
    """A learned kernel and its weight in the average."""

    kernel: Kernel
    ensemble_weight: float
    solution: KernelSolution | None = None  # if the search has already solved it on all rows


class SolvedKernel(NamedTuple):
    """A learned kernel with its centers and output weights."""

    learned: WeightedKernel
    basis: KernelBasis
    solution: KernelSolution


def compute_averaging_weights(losses: Array) -> Array:
    """Compute weights that sum to 1 from the members' positive leave-one-out losses. Small ones become 0."""
    weights: Array = (losses.min() / losses) ** SEARCH.averaging_exponent
    weights[weights < SEARCH.min_averaging_weight] = 0
    weights /= weights.sum()
    return weights


def average_kernels(members: Sequence[SolvedKernel]) -> FittedNetwork:
    """Combine the members into one network, whose leave-one-out residuals are the same combination of theirs."""
    row_count = min(len(member.solution.loo_residuals.errors) for member in members)  # a Nyström solve has fewer
    networks, errors, one_minus_leverage = [], [], []
    for (_, ensemble_weight, _), basis, solution in members:
        networks.append(basis.build_network(ensemble_weight * solution.weights))
        errors.append(ensemble_weight * solution.loo_residuals.errors[:row_count])
        one_minus_leverage.append(ensemble_weight * solution.loo_residuals.one_minus_leverage[:row_count])
    return FittedNetwork(
        add_networks(networks),
        LooResiduals(np.sum(errors, axis=0), np.sum(one_minus_leverage, axis=0)),
        join_solver_names(member.solution.solver for member in members),
        {},
        max(members, key=lambda member: member.learned.ensemble_weight).learned.kernel,
    )
