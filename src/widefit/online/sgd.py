"""The stochastic approximation algorithms of Rao et al. (1995). `sgd_updates.py` has their compiled loop.

With user-supplied units, inputs and targets are not scaled and the output weights start at 0, as the theorems assume.
Otherwise inputs and targets are standardized on the first rows.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from widefit.network.network import Network
from widefit.network.units import SigmoidUnits, WaveletUnits
from widefit.network.units.specs import Sigmoid, UnitSpec, Wavelet
from widefit.online.basis import build_network, create_chunked_runner
from widefit.online.learner import Banks, OnlineOptimizer, Runner
from widefit.online.sgd_updates import (
    FROZEN,
    SIGMOID,
    WAVELET,
    GradientConfig,
    GradientState,
    count_unit_parameters,
    predict_then_learn,
)
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError
from widefit.utils.validation import check_choice, check_finite_array, check_positive_scalar, create_parameter_error


class GradientOptimizer(OnlineOptimizer):
    """The base of the optimizers that step along a gradient or an estimate of it."""

    @property
    @abstractmethod
    def gradient_config(self) -> GradientConfig:
        """The validated hyperparameters. `family` is `FROZEN` if only the output weights are learned."""

    def check_parameters(self, family: UnitSpec | None) -> None:
        _ = self.gradient_config

    def _read_optional_positive(self, name: str, value: Any, default: float) -> float:
        return default if value is None else check_positive_scalar(f"{type(self).__name__}'s {name}", value)

    def _read_decay(self, value: Any) -> float:
        name = f"{type(self).__name__}'s decay"
        if not 0 <= check_finite_array(name, value, 0) <= 1:
            raise create_parameter_error(name, value, "a number from 0 to 1")
        return float(value)

    def _get_trainable_family(self, banks: Banks) -> int:
        trainable: dict[type, int] = {SigmoidUnits: SIGMOID, WaveletUnits: WAVELET}
        return FROZEN if self.gradient_config.family == FROZEN else trainable.get(type(banks[0].units), FROZEN)

    def create_state(self, banks: Banks, target_count: int) -> GradientState:
        units, unit_count = banks[0].units, len(banks[0].weights)
        is_trainable, unit_parameters = self._get_trainable_family(banks) != FROZEN, np.empty(0)
        if is_trainable and isinstance(units, SigmoidUnits):
            unit_parameters = np.column_stack([units.weights, units.biases])
        elif is_trainable and isinstance(units, WaveletUnits):
            unit_parameters = np.column_stack([units.centers, np.log(units.dilations)])
        weights = np.append(unit_parameters, np.zeros(target_count * (unit_count + 1)))
        return GradientState(weights, weights.copy(), learning_rate_scale=np.ones(unit_count + 1), scalars=np.zeros(4))

    def create_runner(self, banks: Banks, state: GradientState, scaling: Array) -> Runner:
        config = self.gradient_config._replace(family=self._get_trainable_family(banks))

        def run_chunk(X: Array, Y: Array) -> Array:
            Z = banks[0].input_map(X)
            inputs = banks[0].units.compute_rowwise_values(Z) if config.family == FROZEN else Z
            return predict_then_learn(inputs, Y, config, state)

        return create_chunked_runner(run_chunk, len(state.learning_rate_scale), scaling)

    def build_network(self, banks: Banks, state: GradientState) -> Network:
        (bank,), family = banks, self._get_trainable_family(banks)
        unit_count, d = len(bank.weights), len(bank.input_map.features)
        weights = state.averaged_weights if self.gradient_config.is_averaged else state.weights
        unit_parameters, output_weights = np.split(weights.copy(), [unit_count * count_unit_parameters(family, d)])
        head, tail = map(np.ascontiguousarray, np.hsplit(unit_parameters.reshape(unit_count, -1), [d]))
        if family == SIGMOID:
            bank = replace(bank, units=SigmoidUnits(weights=head, biases=tail[:, 0]))
        elif family == WAVELET:
            bank = replace(bank, units=WaveletUnits(centers=head, dilations=np.exp(np.minimum(tail, 100))))
        return build_network((bank,), output_weights.reshape(-1, unit_count + 1).T)


@dataclass(frozen=True, eq=False)
class Potential(GradientOptimizer):
    r"""The method of potential functions, as the `algorithm` of an online estimator.

    This is update (2.3.4) of Rao et al. (1995), for the output weights :math:`a` of fixed units :math:`\phi`:

    .. math:: a_i \leftarrow a_i + \text{step} \cdot (y - a^\top \phi(x)) \, \lambda_i^2 \, \phi_i(x).

    With :math:`K(x, x) = \sum_i (\lambda_i \phi_i(x))^2`, the step is clipped to :math:`2 / K(x, x)`, beyond which the
    update diverges. The default is 256 wavelet units.

    Parameters
    ----------
    lambdas : float or array-like of shape (unit_count,), default=1.0
        The coefficients :math:`\lambda_i`.
    step : float, optional
        The step size, :math:`1 / \Lambda` in the paper. The default is the reciprocal of the largest :math:`K(x, x)`
        so far.
    """

    lambdas: Any = 1.0
    step: float | None = None

    @cached_property
    def gradient_config(self) -> GradientConfig:
        return GradientConfig(family=FROZEN, step=self._read_optional_positive("step", self.step, 0.0))

    def get_default_family(self, feature_count: int) -> UnitSpec:
        return Wavelet()

    def create_state(self, banks: Banks, target_count: int) -> GradientState:
        name, unit_count = f"{type(self).__name__}'s lambdas", len(banks[0].weights)
        lambdas = check_finite_array(name, self.lambdas, int(not np.isscalar(self.lambdas)))
        if lambdas.size not in (1, unit_count):
            raise InputError(
                f"{name} has {lambdas.size:,} values for {unit_count:,} units. Pass a scalar, or one value per unit."
            )
        state = super().create_state(banks, target_count)
        state.learning_rate_scale[0], state.learning_rate_scale[1:] = 0, lambdas**2
        return state


@dataclass(frozen=True, eq=False)
class Sign(Potential):
    r"""The sign form of `Potential`, which learns the conditional median.

    This is update (3.1.1) of Rao et al. (1995), at row :math:`t`:

    .. math::

        a_i \leftarrow a_i + \text{step} \cdot t^{-\text{decay}} \,
        \operatorname{sign}(y - a^\top \phi(x)) \, \lambda_i^2 \, \phi_i(x).

    Parameters
    ----------
    lambdas : float or array-like of shape (unit_count,), default=1.0
        The coefficients :math:`\lambda_i`.
    step : float, optional
        The initial step size. By default it is derived from the magnitudes of the targets and the unit values, and
        decays as :math:`(1 + t / 1000)^{-\text{decay}}`.
    decay : float, default=0.602
        The exponent of the step size schedule, from 0 to 1.
    """

    decay: float = 0.602

    @cached_property
    def gradient_config(self) -> GradientConfig:
        step = self._read_optional_positive("step", self.step, 0.0)
        return GradientConfig(family=FROZEN, step=step, decay=self._read_decay(self.decay), is_absolute_loss=True)


@dataclass(frozen=True, eq=False)
class SGD(GradientOptimizer):
    r"""Stochastic gradient descent (Robbins-Monro) on all weights, as the `algorithm` of an online estimator.

    This is update (4.1) of Rao et al. (1995), corrected. For the loss :math:`\ell_t` of row :math:`t`,

    .. math:: w \leftarrow w - \text{step} \cdot t^{-\text{decay}} \, \nabla \ell_t(w).

    Under the squared loss, the step is clipped so that, to first order, it does not increase :math:`\ell_t`. The
    default is 32 sigmoid units.

    Parameters
    ----------
    loss : {"squared", "absolute"}, default="squared"
        Half the squared error, which learns the conditional mean, or the absolute error, which learns the median.
    step : float, optional
        The initial step size. By default it is derived from the squared norm of the network's gradient, and decays as
        :math:`(1 + t / 1000)^{-\text{decay}}`.
    decay : float, default=0.602
        The exponent of the step size schedule, from 0 to 1.
    radius : float, optional
        Project the weights onto the Euclidean ball of this radius after each step.
    average : bool, default=False
        Predict with the mean of the iterates (Polyak-Ruppert averaging).
    frozen : bool, default=False
        Learn only the output weights. Otherwise the parameters of sigmoid and wavelet units are learned too.
    """

    loss: str = "squared"
    step: float | None = None
    decay: float = 0.602
    radius: float | None = None
    average: bool = False
    frozen: bool = False

    @cached_property
    def gradient_config(self) -> GradientConfig:
        return self._create_gradient_config(perturbation=0.0)

    def _create_gradient_config(self, perturbation: float) -> GradientConfig:
        return GradientConfig(
            family=FROZEN if self.frozen else SIGMOID,
            is_absolute_loss=check_choice("loss", self.loss, ("squared", "absolute")) == "absolute",
            step=self._read_optional_positive("step", self.step, 0.0),
            decay=self._read_decay(self.decay),
            perturbation=perturbation,
            radius=self._read_optional_positive("radius", self.radius, np.inf),
            is_averaged=bool(self.average),
        )

    def get_default_family(self, feature_count: int) -> UnitSpec:
        return Sigmoid()

    def get_default_unit_count(self) -> int:
        return 32


@dataclass(frozen=True, eq=False)
class SPSA(SGD):
    r"""Simultaneous perturbation stochastic approximation: `SGD` without derivatives.

    For a vector :math:`v` of random signs, the gradient of row :math:`t` is estimated by

    .. math::

        \frac{\ell_t(w + c_t v) - \ell_t(w - c_t v)}{2 c_t} \, v, \quad c_t = \text{perturbation} \cdot t^{-0.101}.

    With :math:`N` weights it needs about :math:`N` times as many rows as `SGD`. The default is 8 sigmoid units.

    Parameters
    ----------
    loss : {"squared", "absolute"}, default="squared"
        Half the squared error, or the absolute error.
    step : float, optional
        The initial step size. The default is derived from the data, as for `SGD`.
    decay : float, default=0.602
        The exponent of the step size schedule, from 0 to 1.
    radius : float, optional
        Project the weights onto the Euclidean ball of this radius after each step.
    average : bool, default=False
        Predict with the mean of the iterates.
    frozen : bool, default=False
        Learn only the output weights.
    perturbation : float, default=0.01
        The initial size of the finite difference.
    """

    perturbation: float = 0.01

    @cached_property
    def gradient_config(self) -> GradientConfig:
        return self._create_gradient_config(check_positive_scalar("SPSA's perturbation", self.perturbation))

    def get_default_unit_count(self) -> int:
        return 8
