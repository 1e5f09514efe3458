"""Révész's recursive kernel regression, on a fixed set of nodes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widefit.backends.numba_distance import compute_dot
from widefit.network.network import Network
from widefit.network.units import GridUnits, SoftmaxUnits
from widefit.network.units.specs import Grid, Softmax, UnitSpec
from widefit.online.basis import build_network, create_chunked_runner
from widefit.online.learner import Banks, OnlineOptimizer, Runner
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError
from widefit.utils.jit import jit_compile
from widefit.utils.validation import check_positive_scalar


class ReveszState(NamedTuple):
    """The weighted mean of the targets at each node."""

    nodes: Array  # (node_count, dimension_count)
    node_values: Array  # (target_count, node_count)
    weight_sums: Array  # (node_count,)
    scalars: Array  # the row count and the initial radius


@jit_compile("contract")
def _predict_and_update_nodes(unit_values: Array, Z: Array, Y: Array, state: ReveszState) -> Array:
    nodes, node_values, weight_sums, scalars = state
    predictions, d = np.empty((len(Z), len(node_values))), Z.shape[1]
    for i in range(len(Z)):
        for t in range(len(node_values)):
            predictions[i, t] = compute_dot(unit_values[i], node_values[t], len(nodes))
        if not len(Y):
            continue
        scalars[0] += 1
        radius_divisor = scalars[0] ** (1 / (d + 2))
        gamma, normalization = (radius_divisor / scalars[1]) ** 2 / 2, radius_divisor**d
        for j in range(len(nodes)):
            squared_distance = 0.0
            for c in range(d):
                squared_distance += (nodes[j, c] - Z[i, c]) ** 2
            if gamma * squared_distance < 600:  # otherwise the weight underflows
                weight = normalization * np.exp(-gamma * squared_distance)
                weight_sums[j] += weight
                for t in range(len(node_values)):
                    node_values[t, j] += weight / weight_sums[j] * (Y[i, t] - node_values[t, j])
    return predictions


@dataclass(frozen=True, eq=False)
class Revesz(OnlineOptimizer):
    r"""Révész's recursive kernel regression, as the `algorithm` of an online estimator.

    This is recursion (4.1.1) of Rao et al. (1995), corrected and self-normalized, at the nodes of a grid or the
    centers of softmax units. For a Gaussian kernel :math:`K` in :math:`d` dimensions, row :math:`t` updates the value
    :math:`v` at node :math:`c` by

    .. math::

        w_t = \frac{K((c - z_t) / r_t)}{r_t^d}, \quad r_t = \text{radius} \cdot t^{-1 / (d + 2)}, \quad
        v \leftarrow v + \frac{w_t}{\sum_{s \le t} w_s} (y_t - v).

    The default is a grid of at most 512 units for up to three features, and 512 softmax units for more.

    Parameters
    ----------
    radius : float, optional
        The initial bandwidth, in the coordinates of the units; for a grid, as a fraction of its box. The default is
        0.6 times the standard deviation of the nodes.
    """

    radius: float | None = None

    def get_default_family(self, feature_count: int) -> UnitSpec:
        return Grid() if feature_count <= 3 else Softmax()

    def check_parameters(self, family: UnitSpec | None) -> None:
        if self.radius is not None:
            check_positive_scalar("Revesz's radius", self.radius)
        if not isinstance(family, Grid | Softmax | None):
            raise InputError(
                f"algorithm='revesz' requires units that sum to 1; got {type(family).__name__} units. "
                "Use units='grid' or 'softmax'."
            )

    def get_default_unit_count(self) -> int:
        return 512

    def create_state(self, banks: Banks, target_count: int) -> ReveszState:
        units = banks[0].units
        if not isinstance(units, GridUnits | SoftmaxUnits):
            raise TypeError("the units do not sum to 1")
        nodes = np.array(units.parameter_arrays[0], order="C")  # the grid nodes, or the centers
        radius = self.radius or 0.6 * np.sqrt(nodes.var(axis=0).mean()) or 1.0
        return ReveszState(
            nodes, np.zeros((target_count, len(nodes))), np.zeros(len(nodes)), np.array([0, radius], float)
        )

    def create_runner(self, banks: Banks, state: ReveszState, scaling: Array) -> Runner:
        def run_chunk(X: Array, Y: Array) -> Array:
            Z = banks[0].input_map(X)
            clipped = Z.clip(0, 1) if isinstance(banks[0].units, GridUnits) else Z
            return _predict_and_update_nodes(banks[0].units.compute_rowwise_values(Z), clipped, Y, state)

        return create_chunked_runner(run_chunk, len(state.nodes), scaling)

    def build_network(self, banks: Banks, state: ReveszState) -> Network:
        return build_network(banks, np.vstack([np.zeros(len(state.node_values)), state.node_values.T]))
