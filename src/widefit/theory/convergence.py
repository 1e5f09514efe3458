"""Convergence rates of the online algorithms of Rao et al. (1995).

Every probability and expectation is over a stream of i.i.d. rows, and over the algorithm's own randomness. The paper's
Theorem 4.1 has contradictory conditions and its Theorem 4.2 gives no constants, so other results replace them.
"""

import math
from typing import Any

import numpy as np

from widefit.theory.validation import check_condition, check_minimum, check_positive, check_probabilities


def _round_up(size: float) -> int:
    """Round up, ignoring the rounding error of a product such as 0.1 * 0.05."""
    return max(0, math.ceil(size * (1 - 1e-14)))


def _compute_contraction(
    G: Any, target: Any, lambdas: Any, Kmax: float, Lambda: float, printed: bool
) -> tuple[float, float]:
    """Return R C and r q, such that the expected squared error after n rows is at most R C (1 - r q)^n."""
    G, target = np.atleast_2d(np.asarray(G, float)), np.atleast_1d(np.asarray(target, float))
    check_condition(
        G.shape == 2 * target.shape and np.allclose(G, G.T), "a symmetric G with one row per weight", rows=len(G)
    )
    check_condition(np.size(lambdas) in (1, len(G)), "one lambda, or one per weight", lambdas=np.size(lambdas))
    scale = np.ones(len(G)) * (1 if printed else np.abs(lambdas))
    check_positive(Kmax=Kmax, Lambda=Lambda, min_lambda=float(scale.min()))
    check_condition(Lambda > Kmax / 2, "Lambda > Kmax / 2", Lambda=Lambda, Kmax=Kmax)
    r, R = map(float, np.linalg.eigvalsh(G * np.outer(scale, scale))[[0, -1]])
    check_condition(r > 1e-14 * R > 0, "a positive definite G", min_eigenvalue=r)
    check_condition(
        printed or Kmax * (1 + 1e-12) >= R, "Kmax no less than the largest eigenvalue", Kmax=Kmax, eigenvalue=R
    )
    return R * float(((target / scale) ** 2).sum()), min(1, r * (2 - Kmax / Lambda) / Lambda)


def potential_risk_bound(
    n: int, G: Any, target: Any, *, Kmax: float, Lambda: float, lambdas: Any = 1, printed: bool = False
) -> float:
    r"""Bound the expected squared error of the potential function algorithm, from zero weights.

    Let :math:`r` and :math:`R` be the extreme eigenvalues of the matrix :math:`\lambda_i \lambda_j G_{ij}`, :math:`C =
    \sum_i (w_i / \lambda_i)^2` and :math:`q = (2 - K_{\max} / \Lambda) / \Lambda`. The expectation over `n` i.i.d. rows
    is at most

    .. math::

        R \, C \, (1 - r q)^n.

    Parameters
    ----------
    n : int
        Number of rows.
    G : array-like of shape (p, p)
        Second moment matrix :math:`E[\phi \phi^T]` of the features, positive definite.
    target : array-like of shape (p,)
        True weights :math:`w`. The labels are :math:`w \cdot \phi(x)`, without noise.
    Kmax : float
        Upper bound on :math:`\sum_i (\lambda_i \phi_i(x))^2`.
    Lambda : float
        Inverse of the step size, above `Kmax` / 2.
    lambdas : float or array-like of shape (p,), default=1
        Nonzero feature scales :math:`\lambda_i` of the potential function.
    printed : bool, default=False
        Treat `lambdas` as 1, as the paper does. That is valid only if they are all 1.

    Returns
    -------
    float
        Upper bound on the expected squared error.

    Notes
    -----
    Source: Rao et al. (1995), Theorem 3.1, for the update (2.3.4), corrected.
    """
    check_minimum(0, n=n)
    initial_bound, rate = _compute_contraction(G, target, lambdas, Kmax, Lambda, printed)
    return initial_bound * (1 - rate) ** n


def potential_sample_size(
    G: Any,
    target: Any,
    epsilon: float,
    delta: float = 0.05,
    *,
    Kmax: float,
    Lambda: float,
    lambdas: Any = 1,
    printed: bool = False,
) -> int:
    r"""Return a sample size at which the potential function algorithm has a small squared error.

    In the notation of `potential_risk_bound`, the squared error is below :math:`\epsilon` with probability :math:`1 -
    \delta` over `n` i.i.d. rows, if

    .. math::

        n \ge \frac{\ln(\delta \epsilon / (R C))}{\ln(1 - r q)}.

    Parameters
    ----------
    G : array-like of shape (p, p)
        Second moment matrix :math:`E[\phi \phi^T]` of the features, positive definite.
    target : array-like of shape (p,)
        True weights :math:`w`. The labels are :math:`w \cdot \phi(x)`, without noise.
    epsilon : float
        Error tolerance, above 0.
    delta : float, default=0.05
        Failure probability, in (0, 1).
    Kmax : float
        Upper bound on :math:`\sum_i (\lambda_i \phi_i(x))^2`.
    Lambda : float
        Inverse of the step size, above `Kmax` / 2.
    lambdas : float or array-like of shape (p,), default=1
        Nonzero feature scales :math:`\lambda_i` of the potential function.
    printed : bool, default=False
        Treat `lambdas` as 1, as the paper does. That is valid only if they are all 1.

    Returns
    -------
    int
        Number of rows.

    Notes
    -----
    Source: Rao et al. (1995), Theorem 3.1, corrected.
    """
    check_positive(epsilon=epsilon)
    check_probabilities(delta=delta)
    initial_bound, rate = _compute_contraction(G, target, lambdas, Kmax, Lambda, printed)
    if initial_bound <= delta * epsilon:
        return 0
    return 1 if rate == 1 else _round_up(math.log(delta * epsilon / initial_bound) / math.log1p(-rate))


def convex_sample_size(diameter: float, gradient: float, epsilon: float, delta: float = 0.05) -> int:
    r"""Return a sample size for projected SGD on the output weights, under a convex loss.

    With the step size :math:`D / (G \sqrt{n})`, the averaged iterate's risk is within :math:`\epsilon` of the minimum
    over the feasible set, with probability :math:`1 - \delta` over `n` i.i.d. rows, if

    .. math::

        n \ge \left( \frac{D G \left( 1 + \sqrt{2 \ln(1 / \delta)} \right)}{\epsilon} \right)^2.

    Parameters
    ----------
    diameter : float
        Diameter :math:`D` of the convex set onto which the iterates are projected.
    gradient : float
        Upper bound :math:`G` on the norm of the subgradients.
    epsilon : float
        Error tolerance, above 0.
    delta : float, default=0.05
        Failure probability, in (0, 1).

    Returns
    -------
    int
        Number of rows.

    Notes
    -----
    Source: the standard analysis of projected SGD. It replaces Theorem 4.1 of Rao et al. (1995).
    """
    check_positive(diameter=diameter, gradient=gradient, epsilon=epsilon)
    check_probabilities(delta=delta)
    return _round_up((diameter * gradient * (1 + math.sqrt(-2 * math.log(delta))) / epsilon) ** 2)


def stationary_sample_size(L: float, gap: float, variance: float, epsilon: float, delta: float = 0.05) -> int:
    r"""Return a sample size at which SGD on all weights is near a stationary point.

    With the step size :math:`\min(1 / L, \sqrt{2 \Delta / (L \sigma^2 n)})`, a uniformly sampled iterate has a squared
    gradient norm of at most :math:`\epsilon`, with probability :math:`1 - \delta` over `n` i.i.d. rows and that
    sampling, if

    .. math::

        n \ge \frac{4 L \Delta}{\epsilon \delta} \max \left( 1, \frac{8 \sigma^2}{\epsilon \delta} \right).

    This does not imply a small risk.

    Parameters
    ----------
    L : float
        Lipschitz constant of the gradient of the risk.
    gap : float
        Initial risk minus its infimum, :math:`\Delta`.
    variance : float
        Upper bound :math:`\sigma^2` on the variance of the stochastic gradients.
    epsilon : float
        Error tolerance, above 0.
    delta : float, default=0.05
        Failure probability, in (0, 1).

    Returns
    -------
    int
        Number of rows.

    Notes
    -----
    Source: the standard analysis of SGD on a smooth nonconvex risk. It replaces Theorem 4.1 of Rao et al. (1995).
    """
    check_positive(L=L, gap=gap, epsilon=epsilon)
    check_minimum(0, variance=variance)
    check_probabilities(delta=delta)
    return _round_up(4 * L * gap / (epsilon * delta) * max(1, 8 * variance / (epsilon * delta)))


def dominated_sample_size(L: float, gap: float, variance: float, mu: float, epsilon: float, delta: float = 0.05) -> int:
    r"""Return a sample size at which SGD nearly minimizes a gradient-dominated risk.

    Assume the Polyak-Lojasiewicz condition :math:`\|\nabla f\|^2 \ge 2 \mu (f - \inf f)` for the risk :math:`f`. With
    the step size :math:`\gamma = \min(1 / L, \mu \epsilon \delta / (L \sigma^2))`, the final risk is within
    :math:`\epsilon` of the infimum, with probability :math:`1 - \delta` over `n` i.i.d. rows, if

    .. math::

        n \ge \frac{1}{\gamma \mu} \ln \frac{2 \Delta}{\epsilon \delta}.

    Parameters
    ----------
    L : float
        Lipschitz constant of the gradient of the risk.
    gap : float
        Initial risk minus its infimum, :math:`\Delta`.
    variance : float
        Upper bound :math:`\sigma^2` on the variance of the stochastic gradients.
    mu : float
        Constant of the condition, at most `L`.
    epsilon : float
        Error tolerance, above 0.
    delta : float, default=0.05
        Failure probability, in (0, 1).

    Returns
    -------
    int
        Number of rows.

    Notes
    -----
    Source: the standard analysis of SGD under that condition. It replaces Theorem 4.1 of Rao et al. (1995).
    """
    check_positive(L=L, gap=gap, mu=mu, epsilon=epsilon)
    check_minimum(0, variance=variance)
    check_probabilities(delta=delta)
    check_condition(mu <= L, "mu <= L", mu=mu, L=L)
    step = 1 / (L * max(1, variance / (mu * epsilon * delta)))
    return _round_up(math.log(2 * gap / (epsilon * delta)) / (step * mu))


def spsa_gradient_bound(n: int, step: float, weights: int, c: float, L: float, gap: float, variance: float) -> float:
    r"""Bound the expected squared gradient norm of SPSA, averaged over its iterates.

    The expectation is over `n` i.i.d. rows and the perturbations, and is at most

    .. math::

        \frac{4 \Delta}{\gamma n} + 4 L \gamma W \sigma^2 + \frac{3}{4} L^2 c^2 W^3.

    Parameters
    ----------
    n : int
        Number of rows.
    step : float
        Step size :math:`\gamma`, at most :math:`1 / (4 L W)`.
    weights : int
        Number of trained weights, :math:`W`.
    c : float
        Size of the perturbations.
    L : float
        Lipschitz constant of the gradient of each row's loss.
    gap : float
        Initial risk minus its infimum, :math:`\Delta`.
    variance : float
        Upper bound :math:`\sigma^2` on the variance of the stochastic gradients.

    Returns
    -------
    float
        Upper bound on the mean expected squared gradient norm.

    Notes
    -----
    Source: the analysis of SGD on a smooth nonconvex risk, with a finite-difference bias. It replaces Theorem 4.1 of
    Rao et al. (1995).
    """
    check_minimum(1, n=n, weights=weights)
    check_positive(step=step, c=c, L=L, gap=gap)
    check_minimum(0, variance=variance)
    check_condition(4 * L * weights * step <= 1, "step <= 1 / (4 L weights)", step=step)
    return 4 * gap / (step * n) + 4 * L * step * weights * variance + 0.75 * (L * c) ** 2 * weights**3


def cell_mean_risk_bound(n: int, d: int, cells: int, lipschitz: float, M: float, variance: float) -> float:
    r"""Bound the expected squared error of the partitioning estimate on a regular grid.

    The estimate is the mean target in each of :math:`m^d` cubes of :math:`[0, 1]^d`, and 0 in an empty cube. The
    expectation over `n` i.i.d. rows is at most

    .. math::

        \frac{(2 \sigma^2 + M^2) \, m^d}{n} + \frac{d L^2}{m^2}.

    Parameters
    ----------
    n : int
        Number of rows.
    d : int
        Number of input dimensions.
    cells : int
        Number of cells per dimension, :math:`m`.
    lipschitz : float
        Lipschitz constant :math:`L` of the regression function.
    M : float
        Upper bound on the absolute value of the regression function.
    variance : float
        Upper bound :math:`\sigma^2` on the noise variance.

    Returns
    -------
    float
        Upper bound on the expected squared distance from the regression function.

    Notes
    -----
    Source: the standard analysis of partitioning estimates. It replaces Theorem 4.2 of Rao et al. (1995), on Revesz's
    recursion.
    """
    check_minimum(1, n=n, d=d, cells=cells)
    check_minimum(0, lipschitz=lipschitz, M=M, variance=variance)
    return (2 * variance + M**2) * math.pow(cells, d) / n + d * (lipschitz / cells) ** 2
