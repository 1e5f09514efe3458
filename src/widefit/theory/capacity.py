"""Bounds of Rao, Protopopescu, Mann, Oblow and Iyengar (1995) that depend on the capacity of a class of networks.

Every probability is over n i.i.d. rows. The loss is at most tau, and h is the VC dimension of the sets
{(y - f(x))^2 >= b}.
"""

import math
from bisect import bisect_left
from collections.abc import Callable

import numpy as np
from scipy.special import gammaln, logsumexp

from widefit.theory.validation import check_condition, check_minimum, check_positive, check_probabilities


def _find_smallest_integer(predicate: Callable[[int], bool], start: int) -> int:
    """Return the smallest integer from `start` that satisfies a monotone `predicate`."""
    low = high = start
    while not predicate(high):
        check_condition(high < 2**61, "sample sizes below 2^61", n=high)
        low, high = high, 2 * high
    return low + bisect_left(range(low, high), True, key=predicate)


def _compute_exp(exponent: float) -> float:
    return math.exp(exponent) if exponent < 709 else math.inf


def _compute_log_vc_tail(n: float, h: float, kappa: float) -> float:
    return math.log(9) + h * math.log(2 * n) - math.lgamma(h + 1) - kappa**2 * n / 4


def vc_tail(n: int, h: float, kappa: float) -> float:
    r"""Bound the probability that the empirical risk minimizer has a large excess risk.

    For a loss of at most :math:`\tau`, the probability over `n` i.i.d. rows that the minimizer's risk is more than
    :math:`2 \tau \kappa` above the best in the class is at most

    .. math::

        9 \, \frac{(2n)^h}{h!} \, e^{-\kappa^2 n / 4}.

    Parameters
    ----------
    n : int
        Number of rows, above `h`.
    h : float
        VC dimension of the sets :math:`\{(y - f(x))^2 \ge b\}`, at least 1.
    kappa : float
        Tolerance as a fraction of the bound on the loss, above 0.

    Returns
    -------
    float
        The bound on the probability. It may exceed 1, and is then vacuous.

    Notes
    -----
    Source: Rao et al. (1995), Theorem 2.1(i).
    """
    check_minimum(1, h=h)
    check_positive(kappa=kappa)
    check_condition(h < n < math.inf, "n > h", n=n, h=h)
    return _compute_exp(_compute_log_vc_tail(n, h, kappa))


def vc_sample_size(h: float, kappa: float, delta: float = 0.05) -> int:
    r"""Return the smallest sample size at which `vc_tail` is at most `delta`.

    .. math::

        \min \left\{ n > h : 9 \, \frac{(2n)^h}{h!} \, e^{-\kappa^2 n / 4} \le \delta \right\}

    Parameters
    ----------
    h : float
        VC dimension of the sets :math:`\{(y - f(x))^2 \ge b\}`, at least 1.
    kappa : float
        Tolerance as a fraction of the bound on the loss, above 0.
    delta : float, default=0.05
        Failure probability, in (0, 1).

    Returns
    -------
    int
        Number of rows.

    Notes
    -----
    Source: Rao et al. (1995), Theorem 2.1(i).
    """
    check_minimum(1, h=h)
    check_positive(kappa=kappa)
    check_probabilities(delta=delta)
    return _find_smallest_integer(lambda n: _compute_log_vc_tail(n, h, kappa) <= math.log(delta), math.floor(h) + 1)


def finite_class_tail(n: int, size: int, kappa: float, *, printed: bool = False) -> float:
    r"""Bound the probability of a large excess risk in a finite class of functions.

    For a loss of at most :math:`\tau`, the probability over `n` i.i.d. rows that the empirical risk minimizer's risk is
    more than :math:`2 \tau \kappa` above the best of :math:`S` functions is at most

    .. math::

        S \, e^{-2 n \kappa^2}.

    Parameters
    ----------
    n : int
        Number of rows.
    size : int
        Number of functions in the class, :math:`S`.
    kappa : float
        Tolerance as a fraction of the bound on the loss, above 0.
    printed : bool, default=False
        Use the paper's :math:`18 S n \, e^{-\kappa^2 n / 4}`, which is valid but loose.

    Returns
    -------
    float
        The bound on the probability. It may exceed 1, and is then vacuous.

    Notes
    -----
    Source: Rao et al. (1995), Theorem 2.1(ii), tightened.
    """
    check_minimum(1, n=n, size=size)
    check_positive(kappa=kappa)
    return _compute_exp(math.log(18 * size * n) - kappa**2 * n / 4 if printed else math.log(size) - 2 * n * kappa**2)


def finite_class_sample_size(size: int, kappa: float, delta: float = 0.05, *, printed: bool = False) -> int:
    r"""Return the smallest sample size at which `finite_class_tail` is at most `delta`.

    .. math::

        \min \{ n \ge 1 : S \, e^{-2 n \kappa^2} \le \delta \}

    Parameters
    ----------
    size : int
        Number of functions in the class, :math:`S`.
    kappa : float
        Tolerance as a fraction of the bound on the loss, above 0.
    delta : float, default=0.05
        Failure probability, in (0, 1).
    printed : bool, default=False
        Use the paper's tail bound, which is valid but loose.

    Returns
    -------
    int
        Number of rows.

    Notes
    -----
    Source: Rao et al. (1995), Theorem 2.1(ii), tightened.
    """
    check_probabilities(delta=delta)
    return _find_smallest_integer(lambda n: finite_class_tail(n, size, kappa, printed=printed) <= delta, 1)


def linear_capacity(features: int) -> int:
    r"""Bound the capacity `h` of a linear model on fixed features.

    A set of :math:`m` points can be shattered only if

    .. math::

        2^m \le \sum_{i=0}^{p+1} \binom{2m}{i}.

    The result is the largest such :math:`m`, which is below :math:`4.55 (p + 1)`.

    Parameters
    ----------
    features : int
        Number of features :math:`p`, including the intercept.

    Returns
    -------
    int
        Upper bound on `h`, for `vc_tail` and `regression_tail`.

    Notes
    -----
    Source: the capacity that Theorem 2.1 of Rao et al. (1995) requires, by counting the cells of an arrangement of
    hyperplanes.
    """
    check_minimum(1, features=features)
    i = np.arange(features + 2)

    def is_not_shatterable(point_count: int) -> bool:
        log_labeling_count = logsumexp(gammaln(2 * point_count + 1) - gammaln(i + 1) - gammaln(2 * point_count - i + 1))
        return bool(log_labeling_count < point_count * math.log(2))

    return _find_smallest_integer(is_not_shatterable, features + 1) - 1


def sigmoid_network_capacity(weights: int, units: int) -> float:
    r"""Bound the pseudo-dimension of a logistic network in which all weights are trained.

    With :math:`W` weights, :math:`k` units and :math:`z = (W + 2) k`, the bound is

    .. math::

        z^2 + 11 z \log_2(18 z k).

    Parameters
    ----------
    weights : int
        Number of trained weights, :math:`W`.
    units : int
        Number of units, :math:`k`.

    Returns
    -------
    float
        Upper bound on the pseudo-dimension.

    Notes
    -----
    Source: Karpinski and Macintyre's bound, for the capacity that Theorem 2.1 of Rao et al. (1995) requires.
    """
    check_minimum(1, weights=weights, units=units)
    z = (weights + 2) * units
    return z**2 + 11 * z * math.log2(18 * z * units)


def l1_risk_margin(n: int, features: int, radius: float, M: float = 1, delta: float = 0.05) -> float:
    r"""Bound the generalization gap of all weight vectors in an L1 ball.

    With probability :math:`1 - \delta` over `n` i.i.d. rows, no weights of L1 norm at most :math:`R` have a
    squared-error risk that exceeds their training risk by more than

    .. math::

        8 M R \sqrt{\frac{2 \ln 2p}{n}} + 4 M^2 \sqrt{\frac{\ln(1 / \delta)}{2n}}.

    Parameters
    ----------
    n : int
        Number of rows.
    features : int
        Number of fixed features :math:`p`, each with values in [-1, 1].
    radius : float
        Radius :math:`R` of the ball, fixed independently of the rows.
    M : float, default=1
        Upper bound on the absolute value of the target and of the predictions.
    delta : float, default=0.05
        Failure probability, in (0, 1).

    Returns
    -------
    float
        Upper bound on the risk minus the training risk.

    Notes
    -----
    Source: a Rademacher complexity bound. It replaces Theorem 2.1 of Rao et al. (1995), and needs no VC dimension.
    """
    check_minimum(1, n=n, features=features)
    check_positive(radius=radius, M=M)
    check_probabilities(delta=delta)
    return 8 * M * radius * math.sqrt(2 * math.log(2 * features) / n) + 4 * M**2 * math.sqrt(-math.log(delta) / (2 * n))


def regression_tail(n: int, h: float, epsilon: float, tau: float = 1, *, printed: bool = False) -> float:
    r"""Bound the probability that a fit is far from the regression function.

    Let the fit's training risk be within :math:`\eta` of the minimum. The probability over `n` i.i.d. rows that its
    squared distance from :math:`E[y \mid x]` is more than :math:`\epsilon + \eta` above the smallest in the class is at
    most

    .. math::

        9 \, \frac{(2n)^h}{h!} \, e^{-\epsilon^2 n / (16 \tau^2)}.

    The paper's sign update does not satisfy the condition on the training risk, because it learns the median.

    Parameters
    ----------
    n : int
        Number of rows.
    h : float
        VC dimension of the sets :math:`\{(y - f(x))^2 \ge b\}`, at least 1.
    epsilon : float
        Error tolerance, above 0.
    tau : float, default=1
        Upper bound on the loss.
    printed : bool, default=False
        Use the paper's formula, which omits :math:`(2n)^h / h!` and is not a guarantee.

    Returns
    -------
    float
        The bound on the probability. It may exceed 1, and is then vacuous.

    Notes
    -----
    Source: Rao et al. (1995), Theorem 3.2, corrected.
    """
    check_minimum(1, n=n)
    check_positive(epsilon=epsilon, tau=tau)
    kappa = epsilon / (2 * tau)
    return 9 * math.exp(-(kappa**2) * n / 4) if printed else vc_tail(n, h, kappa)


def regression_sample_size(
    h: float, epsilon: float, delta: float = 0.05, tau: float = 1, *, printed: bool = False
) -> int:
    r"""Return the smallest sample size at which `regression_tail` is at most `delta`.

    .. math::

        \min \left\{ n > h : 9 \, \frac{(2n)^h}{h!} \, e^{-\epsilon^2 n / (16 \tau^2)} \le \delta \right\}

    Parameters
    ----------
    h : float
        VC dimension of the sets :math:`\{(y - f(x))^2 \ge b\}`, at least 1.
    epsilon : float
        Error tolerance, above 0.
    delta : float, default=0.05
        Failure probability, in (0, 1).
    tau : float, default=1
        Upper bound on the loss.
    printed : bool, default=False
        Use the paper's :math:`16 \tau^2 \ln(9 / \delta) / \epsilon^2`, which is not a guarantee.

    Returns
    -------
    int
        Number of rows.

    Notes
    -----
    Source: Rao et al. (1995), Theorem 3.2, corrected.
    """
    check_positive(epsilon=epsilon, tau=tau)
    check_probabilities(delta=delta)
    kappa = epsilon / (2 * tau)
    return math.ceil(4 * math.log(9 / delta) / kappa**2) if printed else vc_sample_size(h, kappa, delta)


def concept_sample_size(dimension: float, epsilon: float, delta: float = 0.05) -> int:
    r"""Return a sample size at which every classifier with no training errors has a small error rate.

    With probability :math:`1 - \delta` over `n` i.i.d. rows, every such classifier in the class has an error rate of at
    most :math:`\epsilon`, if

    .. math::

        n \ge \frac{1}{\epsilon} \max \left( 4 \log_2 \frac{2}{\delta}, \; 8 d \log_2 \frac{13}{\epsilon} \right).

    Parameters
    ----------
    dimension : float
        VC dimension :math:`d` of the class. It is at most :math:`p` for :math:`p` fixed features.
    epsilon : float
        Error rate, in (0, 1).
    delta : float, default=0.05
        Failure probability, in (0, 1).

    Returns
    -------
    int
        Number of rows.

    Notes
    -----
    Source: Blumer et al. (1989). It replaces the concept learning result of Rao et al. (1995).
    """
    check_minimum(1, dimension=dimension)
    check_probabilities(epsilon=epsilon, delta=delta)
    return math.ceil(max(4 * math.log2(2 / delta), 8 * dimension * math.log2(13 / epsilon)) / epsilon)
