"""The results of the solvers."""

from typing import NamedTuple

from widefit.network.network import Network
from widefit.solvers.kernel_layer import Kernel
from widefit.solvers.leave_one_out import LooResiduals
from widefit.utils.arrays import Array


class KernelSolution(NamedTuple):
    """The output weights of a `KernelBasis`."""

    weights: Array  # (center_count, target_count)
    loo_residuals: LooResiduals
    solver: str


class MemberSummary(NamedTuple):
    """One member of the stack.

    Attributes
    ----------
    name : str
        "kernel", "trees", "additive" or "trained_layer".
    weight : float
        The factor on its outputs. It is 0 for a member that was dropped.
    validation_loss : float
        An estimate of its error alone: the log loss, or the RMSE as a fraction of the target's standard deviation.
    targets : tuple of int
        The indices of the targets that it predicts. A classifier has one target.
    """

    name: str
    weight: float
    validation_loss: float
    targets: tuple[int, ...]


class FittedNetwork(NamedTuple):
    """A network with the diagnostics of its solve."""

    network: Network
    loo_residuals: LooResiduals
    solver: str
    details: dict[str, Array]  # `coef_` and the like, for a design matrix; the first axis is the targets
    dominant_kernel: Kernel | None = None  # the learned kernel of largest weight
    members: tuple[MemberSummary, ...] = ()  # of a stack
