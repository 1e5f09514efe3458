"""The bounds of Zhang, Li, Sun and Ji (2015) on compressed networks.

There are m i.i.d. rows with |y| <= M, n softmax units fixed independently of them, and a k x n sketch A. With
R = M ln m, `app` is the smallest excess risk of a network whose weights have L1 norm at most R, and D is the smallest
excess risk of a compressed network. The corrected bounds take the compressed weights in a ball of radius
`ball_radius`; with the paper's radius R, Theorem 3.2 is false.
"""

import math
from typing import Any

import numpy as np

from widefit.theory.validation import check_condition, check_minimum, check_positive, check_probabilities


def projection_tail(k: int, epsilon: float) -> float:
    r"""Bound the probability that a random projection distorts the norm of a fixed vector.

    The probability is over the sketch :math:`A`, with Gaussian, sign or Achlioptas entries of variance :math:`1 / k`.
    Each of the events :math:`\|Au\|^2 \ge (1 + \epsilon) \|u\|^2` and :math:`\|Au\|^2 \le (1 - \epsilon) \|u\|^2` has
    probability at most

    .. math::

        \exp\left( -k \left( \frac{\epsilon^2}{4} - \frac{\epsilon^3}{6} \right) \right).

    Parameters
    ----------
    k : int
        Number of components: the rows of the sketch :math:`A`.
    epsilon : float
        Relative distortion of the squared norm, in (0, 1).

    Returns
    -------
    float
        The bound on the probability of each event.

    Notes
    -----
    Source: Zhang et al. (2015), Lemma 3.1.
    """
    check_minimum(1, k=k)
    check_probabilities(epsilon=epsilon)
    return math.exp(-k * (epsilon**2 / 4 - epsilon**3 / 6))


def log_covering_number(radius: float, eta: float, dimension: int, *, printed: bool = False) -> float:
    r"""Bound the logarithm of the covering number of a ball, in any norm.

    The bound is 0 if :math:`\eta \ge R`, where one ball suffices, and otherwise

    .. math::

        d \ln \frac{4 R}{\eta}.

    Parameters
    ----------
    radius : float
        Radius :math:`R` of the covered ball.
    eta : float
        Radius of the covering balls.
    dimension : int
        Dimension :math:`d` of the space.
    printed : bool, default=False
        Use the formula for every `eta`, as the paper does. It gives fewer than one ball for large `eta`.

    Returns
    -------
    float
        Natural logarithm of the bound on the number of covering balls.

    Notes
    -----
    Source: Zhang et al. (2015), equation (6), corrected.
    """
    check_positive(radius=radius, eta=eta)
    check_minimum(1, dimension=dimension)
    return dimension * math.log(4 * radius / eta) if printed or eta < radius else 0.0


def ball_radius(m: int, M: float, A: Any) -> float:
    r"""Return the radius of the L1 ball for the compressed weights.

    With :math:`R = M \ln m`, the ball contains :math:`Ac` for every :math:`c` of L1 norm at most :math:`R`. Its radius
    is

    .. math::

        R \max_j \sum_i |A_{ij}|,

    which is :math:`\sqrt{k} R` for sign entries.

    Parameters
    ----------
    m : int
        Number of i.i.d. rows, at least 2.
    M : float
        Upper bound on the absolute value of the target.
    A : array-like of shape (k, n)
        The sketch.

    Returns
    -------
    float
        Radius, for `L1Ball`.

    Notes
    -----
    Source: a correction of Zhang et al. (2015), whose Theorem 3.2 is false for the radius :math:`R`.
    """
    check_minimum(2, m=m)
    check_positive(M=M)
    A = np.asarray(A, float)
    check_condition(A.ndim == 2 and A.size > 0, "a matrix A", dimensions=A.ndim)
    return M * math.log(m) * float(np.abs(A).sum(axis=0).max())


def _check_domain(m: int, k: int, M: float, delta: float) -> None:
    check_minimum(2, m=m)
    check_minimum(1, k=k)
    check_positive(M=M)
    check_probabilities(delta=delta)


def _resolve_output_bound(m: int, M: float, H: float | None) -> float:
    H = M * math.log(m) if H is None else H
    check_positive(H=H)
    return H


def _compute_printed_output_bound(m: int, k: int) -> float:
    return math.sqrt(3 / k) * math.log(m)


def approximation_bound(
    m: int, n: int, k: int, M: float = 1, delta: float = 0.05, app: float = 0, *, printed: bool = False
) -> float:
    r"""Bound the smallest excess risk of a compressed network.

    With probability :math:`1 - \delta` over the sketch, some compressed network with weights in the ball of radius
    `ball_radius` has an excess risk of at most

    .. math::

        \frac{24 (M \ln m)^2 \ln(4n / \delta)}{k} + 2 \, \mathrm{app}.

    Parameters
    ----------
    m : int
        Number of i.i.d. rows, at least 2.
    n : int
        Number of softmax units, which are fixed independently of the rows.
    k : int
        Number of components, above :math:`12 \ln(4n / \delta)`.
    M : float, default=1
        Upper bound on the absolute value of the target.
    delta : float, default=0.05
        Failure probability, in (0, 1).
    app : float, default=0
        Smallest excess risk of an uncompressed network whose weights have L1 norm at most :math:`M \ln m`.
    printed : bool, default=False
        Use the paper's formula, which omits :math:`M^2`, requires :math:`k \ge 15 \ln(8m / \delta)`, and is not a
        guarantee.

    Returns
    -------
    float
        Upper bound on `D`.

    Notes
    -----
    Source: Zhang et al. (2015), Theorem 3.2, corrected.
    """
    _check_domain(m, k, M, delta)
    check_minimum(1, n=n)
    check_minimum(0, app=app)
    log_term = math.log(4 * n / delta)
    if printed:
        min_k = 15 * math.log(8 * m / delta)
        check_condition(k >= min_k, f"k >= 15 ln(8m/delta) = {min_k:.1f}", k=k)
    else:
        check_condition(k > 12 * log_term, f"k > 12 ln(4n/delta) = {12 * log_term:.1f}", k=k)
    return 24 * ((1 if printed else M) * math.log(m)) ** 2 * log_term / k + 2 * app


def deviation_bound(
    m: int, k: int, M: float = 1, delta: float = 0.05, D: float = 0, *, H: float | None = None, printed: bool = False
) -> float:
    r"""Bound the difference between the best compressed network's true and empirical excess risks.

    With probability :math:`1 - \delta / 2` over the rows, given the sketch, the difference is at most

    .. math::

        \frac{8 (3M + H)^2 \ln(4 / \delta)}{3m} + \frac{D}{2}.

    Parameters
    ----------
    m : int
        Number of i.i.d. rows, at least 2.
    k : int
        Number of components: the rows of the sketch :math:`A`.
    M : float, default=1
        Upper bound on the absolute value of the target.
    delta : float, default=0.05
        Twice the failure probability, in (0, 1).
    D : float, default=0
        Smallest excess risk of a compressed network whose weights have L1 norm at most `ball_radius`.
    H : float or None, default=None
        Upper bound on the absolute output of every such compressed network. None is :math:`M \ln m`, which holds for
        sign entries. For other entries, use `ball_radius` times :math:`\max |A_{ij}|`.
    printed : bool, default=False
        Use the paper's :math:`H = \sqrt{3 / k} \ln m`, which is not a guarantee.

    Returns
    -------
    float
        Upper bound on the difference.

    Notes
    -----
    Source: Zhang et al. (2015), Theorem 3.4, corrected.
    """
    _check_domain(m, k, M, delta)
    check_minimum(0, D=D)
    output_bound = _compute_printed_output_bound(m, k) if printed else _resolve_output_bound(m, M, H)
    return 8 * (3 * M + output_bound) ** 2 * math.log(4 / delta) / (3 * m) + D / 2


def sample_error_bound(
    m: int, k: int, M: float = 1, delta: float = 0.05, D: float = 0, *, H: float | None = None, printed: bool = False
) -> float:
    r"""Bound the excess risk of least squares in the L1 ball, for a given sketch.

    With probability :math:`1 - \delta` over the rows, given the sketch, the excess risk is at most

    .. math::

        3D + \frac{8 (H + 3M)^2 \left( k \ln(2m + 1) + 2 \ln(2 / \delta) \right)}{3m} + \frac{6 H (H + M)}{m}.

    Parameters
    ----------
    m : int
        Number of i.i.d. rows, at least 2.
    k : int
        Number of components: the rows of the sketch :math:`A`.
    M : float, default=1
        Upper bound on the absolute value of the target.
    delta : float, default=0.05
        Failure probability, in (0, 1).
    D : float, default=0
        Smallest excess risk of a compressed network whose weights have L1 norm at most `ball_radius`.
    H : float or None, default=None
        Upper bound on the absolute output of every such compressed network. None is :math:`M \ln m`, which holds for
        sign entries. For other entries, use `ball_radius` times :math:`\max |A_{ij}|`.
    printed : bool, default=False
        Use the paper's formula for the fit's true minus empirical excess risk, which does not depend on `delta` and is
        not a guarantee.

    Returns
    -------
    float
        Upper bound on the excess risk.

    Notes
    -----
    Source: Zhang et al. (2015), Theorem 3.5, corrected.
    """
    _check_domain(m, k, M, delta)
    check_minimum(0, D=D)
    if printed:
        return _compute_printed_sample_error(m, k, M, 1) + D
    H = _resolve_output_bound(m, M, H)
    complexity = k * math.log(2 * m + 1) + 2 * math.log(2 / delta)
    return 3 * D + 8 * (H + 3 * M) ** 2 * complexity / (3 * m) + 6 * H * (H + M) / m


def _compute_printed_sample_error(m: int, k: int, M: float, confidence_term: float) -> float:
    s = _compute_printed_output_bound(m, k)
    return 16 * (3 * M + 2 * s) ** 2 / (3 * m) * (k * math.log(32 * m * (M + s) ** 2) + confidence_term)


def excess_risk_bound(
    m: int,
    n: int,
    k: int,
    M: float = 1,
    delta: float = 0.05,
    app: float = 0,
    *,
    H: float | None = None,
    printed: bool = False,
) -> float:
    r"""Bound the excess risk of least squares in the L1 ball, for a random sketch.

    With probability :math:`1 - \delta` over the rows and the sketch, the excess risk is at most

    .. math::

        3D + \frac{8 (H + 3M)^2 \left( k \ln(2m + 1) + 2 \ln(3 / \delta) \right)}{3m} + \frac{6 H (H + M)}{m},

    where :math:`D` is `approximation_bound` at :math:`\delta / 3`. Predicting 0 has an excess risk of at most
    :math:`M^2`, and this bound is smaller only from about 5e11 rows.

    Parameters
    ----------
    m : int
        Number of i.i.d. rows, at least 2.
    n : int
        Number of softmax units, which are fixed independently of the rows.
    k : int
        Number of components, above :math:`12 \ln(12n / \delta)`.
    M : float, default=1
        Upper bound on the absolute value of the target.
    delta : float, default=0.05
        Failure probability, in (0, 1).
    app : float, default=0
        Smallest excess risk of an uncompressed network whose weights have L1 norm at most :math:`M \ln m`.
    H : float or None, default=None
        Upper bound on the absolute output of every such compressed network. None is :math:`M \ln m`, which holds for
        sign entries. For other entries, use `ball_radius` times :math:`\max |A_{ij}|`.
    printed : bool, default=False
        Use the formula as printed in the paper, which is not a guarantee.

    Returns
    -------
    float
        Upper bound on the excess risk.

    Notes
    -----
    Source: Zhang et al. (2015), Theorem 3.6, corrected.
    """
    check_probabilities(delta=delta)
    if printed:
        check_minimum(0, app=app)
        projection_error = approximation_bound(m, n, k, M, delta, printed=True) / 2
        sample_error = _compute_printed_sample_error(m, k, M, math.log(4 / delta)) + deviation_bound(
            m, k, M, delta, printed=True
        )
        return sample_error + projection_error + 2.5 * app
    return sample_error_bound(m, k, M, 2 * delta / 3, approximation_bound(m, n, k, M, delta / 3, app), H=H)
