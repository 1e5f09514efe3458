"""Learning the kernel's parameters by stochastic mean-field variational inference.

Each parameter has a normal prior and a normal posterior. A step samples the parameters from the posterior, solves a
batch's output weights in closed form, and updates the posterior's mean and standard deviation by Adam. Sampling is what
prevents overfitting: a parameter that the data do not determine stays uncertain, and its mean returns to the prior's.
The priors' standard deviations are in turn estimated from the posterior (empirical Bayes).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from widefit.kernel_learning.objective import KernelObjective
from widefit.preprocessing.screening import screen_features
from widefit.tuning import KERNEL, OPTIMIZER
from widefit.utils.arrays import Array
from widefit.utils.parallel import WorkerPool
from widefit.utils.progress import ProgressCallback


@dataclass(frozen=True)
class VariationalSchedule:
    """The steps and batches of one run."""

    step_count: int
    batch_size: int
    batch_count: int = 1  # per step, evaluated in parallel
    use_common_scale: bool = False  # whether a batch's data fit is blended with that of recent batches
    likelihood_tempering: float = OPTIMIZER.likelihood_tempering


class VariationalPosterior(NamedTuple):
    """Each parameter's posterior mean and standard deviation, and its prior's standard deviation."""

    mean: Array
    std: Array
    prior_std: Array


class Adam:
    """The Adam optimizer, with a learning rate per parameter."""

    def __init__(self, learning_rates: Array | float) -> None:
        self.learning_rates, self.step_count = learning_rates, 0
        self.first_moment: Array | float = 0.0
        self.second_moment: Array | float = 0.0

    def compute_step(self, gradient: Array) -> Array:
        """Update the moments, and return the step to subtract from the parameters."""
        b1, b2 = OPTIMIZER.adam_betas
        self.step_count += 1
        self.first_moment = b1 * self.first_moment + (1 - b1) * gradient
        self.second_moment = b2 * self.second_moment + (1 - b2) * gradient**2
        correction = np.sqrt(1 - b2**self.step_count) / (1 - b1**self.step_count)
        step: Array = correction * self.learning_rates * self.first_moment / (np.sqrt(self.second_moment) + 1e-9)
        return step


def build_priors(objective: KernelObjective) -> tuple[Array, Array, list[slice]]:
    """Return the priors' standard deviations, the learning rates, and the parameter groups whose prior is learned."""
    std = np.full(objective.parameter_count, KERNEL.ridge_prior.std)
    learning_rates, learned_groups = np.full(len(std), KERNEL.ridge_prior.learning_rate), []
    for index, bank in enumerate(objective.banks):
        priors = {
            "scale": KERNEL.bank_prior,
            "mixture": KERNEL.bank_prior,
            "column": KERNEL.column_prior if bank.config.kernel_mixture_weights else KERNEL.linear_column_prior,
            "feature": KERNEL.feature_prior,
            "curvature": KERNEL.curvature_prior,
            "slope": KERNEL.slope_prior,
            "mixing": replace(KERNEL.mixing_prior, std=KERNEL.mixing_prior.std / np.sqrt(len(bank.features))),
        }
        for kind, prior in priors.items():
            group = objective.get_parameter_slice(index, kind)
            std[group], learning_rates[group] = prior.std, prior.learning_rate
            if kind not in ("scale", "mixture") and group.stop > group.start:
                learned_groups.append(group)
    return std, learning_rates, learned_groups


def initialize_posterior(objective: KernelObjective) -> VariationalPosterior:
    """Create a posterior whose mean is the banks' initial state."""
    prior_std = build_priors(objective)[0]
    std = OPTIMIZER.initial_std_fraction * np.minimum(prior_std, 1)
    return VariationalPosterior(np.zeros(objective.parameter_count), std, prior_std)


def initialize_screened_posterior(objective: KernelObjective) -> VariationalPosterior:
    """Create a posterior in which the columns that pass the screening test, if they are few, have larger scales."""
    posterior, bank, sample = initialize_posterior(objective), objective.banks[-1], slice(OPTIMIZER.screening_row_count)
    is_relevant = (
        np.bincount(bank.column_indices, screen_features(bank.grid.positions[sample], objective.Y[sample])) > 0
    )
    if 0 < is_relevant.mean() < OPTIMIZER.max_screened_fraction:
        fraction = OPTIMIZER.screened_variance_fraction
        log_scales = 0.5 * np.log(np.where(is_relevant, fraction / is_relevant.mean(), 1 - fraction))
        for index in range(len(objective.banks) - 1):
            posterior.mean[objective.get_parameter_slice(index, "column")] = log_scales
    return posterior


def _find_neighbors(Z: Array, squared_norms: Array, row_index: Any, neighbor_count: int) -> Array:
    return np.argpartition(squared_norms - 2 * (Z @ Z[row_index]), neighbor_count)[:neighbor_count]


def _generate_batches(
    objective: KernelObjective,
    schedule: VariationalSchedule,
    theta: Array,
    rng: np.random.Generator,
    workers: WorkerPool,
) -> Iterator[list[Callable[[], Array]]]:
    """Yield, for each step, functions that return its batches' row indices, so that worker threads do the search.

    A batch is random, or one row's nearest neighbors under `theta`, which the caller updates in place.
    """
    m, batch_size = len(objective.Y), schedule.batch_size
    is_split = m > OPTIMIZER.full_batch_factor * batch_size
    warmup_count = int(OPTIMIZER.warmup_fraction * schedule.step_count) if is_split else schedule.step_count
    for step in range(schedule.step_count):
        if step >= warmup_count and (step - warmup_count) % OPTIMIZER.neighborhood_refresh_steps == 0:
            Z = objective.compute_coordinates(theta, workers)
            squared_norms = np.vecdot(Z, Z)
        yield [
            partial(_find_neighbors, Z, squared_norms, rng.integers(m), batch_size)
            if step >= warmup_count and rng.random() < OPTIMIZER.neighborhood_fraction
            else partial(np.sort, rng.choice(m, min(m, batch_size), replace=False))
            for _ in range(schedule.batch_count)
        ]


def fit_variational_posterior(
    objective: KernelObjective,
    schedule: VariationalSchedule,
    rng: np.random.Generator,
    workers: WorkerPool,
    callback: ProgressCallback,
    initial_posterior: VariationalPosterior | None = None,
) -> VariationalPosterior:
    """Minimize row_count E[criterion] + KL(posterior || prior), and return the posterior."""
    m = len(objective.Y)
    initial_prior_std, learning_rates, learned_groups = build_priors(objective)
    mean, std, prior_std = map(np.copy, initial_posterior or initialize_posterior(objective))
    mean_optimizer, std_optimizer = Adam(learning_rates), Adam(OPTIMIZER.std_learning_rate)
    scratch = [objective.allocate_scratch(min(m, schedule.batch_size)) for _ in range(schedule.batch_count)]
    noise_scale = np.clip(np.sqrt(OPTIMIZER.max_full_noise_rows / m), OPTIMIZER.min_parameter_noise, 1)
    typical_data_fits: dict[bool, Array] = {}  # a moving average for each criterion
    parameter_noise = np.zeros(objective.parameter_count)
    for step, batches in enumerate(_generate_batches(objective, schedule, mean, rng, workers)):
        # The criteria alternate between antithetic pairs.
        use_marginal_likelihood = m <= OPTIMIZER.min_loo_rows or (step // (2 if len(batches) == 1 else 1)) % 2 == 0
        criterion = use_marginal_likelihood, typical_data_fits.get(use_marginal_likelihood)
        tasks, noises = [], []
        for index, find_rows in enumerate(batches):
            # Antithetic pairs cancel the first-order term of the noise in the mean's gradient.
            is_antithetic = (step * len(batches) + index) % 2
            parameter_noise = -parameter_noise if is_antithetic else rng.standard_normal(objective.parameter_count)
            tasks.append((mean + noise_scale * std * parameter_noise, find_rows, scratch[index], *criterion))
            noises.append(parameter_noise)
        results = workers.map_tasks(lambda task: objective(task[0], task[1](), *task[2:]), tasks)
        if schedule.use_common_scale:
            data_fit, rate = np.mean([result.data_fit for result in results], axis=0), OPTIMIZER.batch_data_fit_weight
            previous = typical_data_fits.get(use_marginal_likelihood, data_fit)
            typical_data_fits[use_marginal_likelihood] = (1 - rate) * previous + rate * data_fit

        # Tempering falls to 0 over the first half of the steps, and the learning rates do over the second.
        progress, gradients = step / schedule.step_count, np.array([result.gradient for result in results])
        gradients *= m * (1 + schedule.likelihood_tempering * max(0, 1 - 2 * progress)) / len(batches)
        rate_factor = min(1, 2 * (1 - progress))
        log_std_gradient = (gradients * noises).sum(axis=0) * std / noise_scale + (std / prior_std) ** 2 - 1
        std = np.minimum(std * np.exp(-rate_factor * std_optimizer.compute_step(log_std_gradient)), prior_std)
        if progress > OPTIMIZER.warmup_fraction:
            second_moment, pseudo_count = mean**2 + std**2, OPTIMIZER.prior_pseudo_count
            for group in learned_groups:
                total = second_moment[group].sum() + pseudo_count * initial_prior_std[group.start] ** 2
                prior_std[group] = np.sqrt(total / (group.stop - group.start + pseudo_count))
        mean -= rate_factor * mean_optimizer.compute_step(gradients.sum(axis=0) + mean / prior_std**2)
        callback()
    return VariationalPosterior(mean, std, prior_std)
