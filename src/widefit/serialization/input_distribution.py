"""Saved keys of the pruning report, and of the input distribution that pruning samples from."""

import numpy as np

from widefit.network.network import Network
from widefit.training.pruning.control_variates import count_controls
from widefit.training.pruning.input_distribution import QUANTILE_COUNT, InputDistribution
from widefit.training.pruning.selection import PruningReport
from widefit.utils.saved_tree import Tree, read_array, require_valid


def write_pruning(pruning: PruningReport) -> Tree:
    return {
        "units_before": pruning.units_before,
        "units_after": pruning.units_after,
        "deviation": pruning.deviation,
        "error_growth": pruning.error_growth,
        "changed": pruning.changed,
    }


def read_pruning(tree: Tree) -> PruningReport:
    return PruningReport(
        units_before=tree["units_before"],
        units_after=tree["units_after"],
        deviation=tree["deviation"],
        error_growth=tree["error_growth"],
        changed=tree["changed"],
    )


def write_distribution(distribution: InputDistribution) -> Tree:
    return {
        "ranges": distribution.ranges,
        "is_integer": distribution.is_integer,
        "is_discrete": distribution.is_discrete,
        "weights": distribution.weights,
        "means": distribution.means,
        "factors": distribution.factors,
        "residuals": distribution.residuals,
        "missing_fractions": distribution.missing_fractions,
        "quantiles": distribution.quantiles,
        "control_means": distribution.control_means,
    }


def read_distribution(tree: Tree, network: Network, column_count: int) -> InputDistribution:
    weights = read_array(tree, "weights", None)
    is_discrete = read_array(tree, "is_discrete", column_count, dtype=np.bool_)
    require_valid((weights >= 0).all() and weights.sum() > 0, "weights")
    cluster_count = len(weights)
    return InputDistribution(
        ranges=read_array(tree, "ranges", column_count, 2),
        is_integer=read_array(tree, "is_integer", column_count, dtype=np.bool_),
        is_discrete=is_discrete,
        weights=weights,
        means=read_array(tree, "means", cluster_count, column_count),
        factors=read_array(tree, "factors", cluster_count, None, column_count),
        residuals=read_array(tree, "residuals", cluster_count, column_count),
        missing_fractions=read_array(tree, "missing_fractions", cluster_count, column_count),
        quantiles=read_array(tree, "quantiles", cluster_count, is_discrete.sum(), QUANTILE_COUNT, allow_nan=True),
        control_means=read_array(tree, "control_means", count_controls(network)),
    )
