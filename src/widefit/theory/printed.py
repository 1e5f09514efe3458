"""Formulas of Rao et al. (1995) that have no corrected form. They are for reproduction, and are not guarantees."""

import math

from widefit.theory.validation import check_condition, check_positive, check_probabilities


def printed_step_sum(
    L: float, weights: int, theta: float, epsilon: float, delta: float = 0.05, first_step: float | None = None
) -> float:
    r"""Return the sum of step sizes that the paper's Theorem 4.1 requires. It is not a guarantee.

    With :math:`c = L W / (2 \theta^2)` and :math:`c < \epsilon \delta < 1`, part (ii) requires

    .. math::

        \frac{1}{\theta} \ln \frac{1 - c}{\epsilon \delta - c}.

    Given the first step size :math:`\gamma_1`, part (iii) requires

    .. math::

        \ln \frac{(1 + L W \gamma_1 / (2 \theta)) (1 + 1 / \delta)}{\epsilon}.

    Parameters
    ----------
    L : float
        Lipschitz constant of the gradient of the risk.
    weights : int
        Number of trained weights, :math:`W`.
    theta : float
        The constant :math:`\theta` of the theorem's conditions, above 0.
    epsilon : float
        Error tolerance, above 0.
    delta : float, default=0.05
        Failure probability, in (0, 1).
    first_step : float or None, default=None
        First step size :math:`\gamma_1`. None selects part (ii).

    Returns
    -------
    float
        Sum of the step sizes.

    Notes
    -----
    Source: Rao et al. (1995), Theorem 4.1, whose conditions are contradictory.
    """
    check_positive(L=L, weights=weights, theta=theta, epsilon=epsilon)
    check_probabilities(delta=delta)
    if first_step is not None:
        check_positive(first_step=first_step)
        return math.log((1 + L * weights * first_step / (2 * theta)) * (1 + 1 / delta) / epsilon)
    c = L * weights / (2 * theta**2)
    check_condition(
        c < epsilon * delta < 1, "L weights / (2 theta^2) < epsilon delta < 1", c=c, epsilon=epsilon, delta=delta
    )
    return math.log((1 - c) / (epsilon * delta - c)) / theta


def printed_revesz_sample_size(C: float, rho: float, delta: float = 0.05) -> float:
    r"""Return the sample size of the paper's Theorem 4.2. It is not a guarantee.

    .. math::

        \left( \frac{\ln(1 / \delta)}{C} \right)^{1 / (1 - \rho)}

    Parameters
    ----------
    C : float
        Constant of the theorem, above 0.
    rho : float
        Exponent of the theorem, in (0, 1).
    delta : float, default=0.05
        Failure probability, in (0, 1).

    Returns
    -------
    float
        Number of rows, not rounded.

    Notes
    -----
    Source: Rao et al. (1995), Theorem 4.2, which gives no values for `C` and `rho`.
    """
    check_positive(C=C)
    check_probabilities(rho=rho, delta=delta)
    return math.pow(-math.log(delta) / C, 1 / (1 - rho))
