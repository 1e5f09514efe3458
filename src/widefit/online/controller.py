"""Run a learner on a stream, and decide when to retrain it, on which rows, and whether a candidate replaces it."""

import copy
from dataclasses import dataclass, field

import numpy as np

from widefit.data.schema import Column
from widefit.network.network import Network, add_networks
from widefit.online import drift, logits
from widefit.online.drift import BLOCK_COUNT, BLOCK_ROW_COUNT
from widefit.online.learner import OnlineLearner
from widefit.online.retraining import OnlineConfig, RetrainingCandidate, WarmStartState, train_candidate
from widefit.online.window import WINDOW_SIZE, SlidingWindow
from widefit.utils.arrays import Array, generate_slices, to_dense
from widefit.utils.parallel import SERIAL_POOL, WorkerPool, open_worker_pool

Columns = tuple[Column, ...]

NEVER = 2**62
_CHUNK_ROW_COUNT = 4096  # rows per call of the learner
_WARM_UP_ROW_COUNT = 256  # fixed units are standardized on these rows, and until then every candidate is accepted
_MAX_RETRAINING_INTERVAL = 2**17  # rows
_MAX_VALIDATION_COUNT = 2048  # rows on which learners are compared
_NEW_COLUMN_ROW_COUNT = 512  # rows for which a column must have varied before it triggers retraining

# A token bucket limits the retraining that drift triggers.
_MAX_RETRAINING_BUDGET = 4
_ROWS_PER_BUDGET_UNIT = 4096


@dataclass(kw_only=True)
class RetrainingSchedule:
    """When to retrain. Rows are given by their position in the stream."""

    next_row: int  # of the next scheduled retraining
    concept_start: int = 0  # earlier rows came from another distribution
    fallback_concept_start: int = 0  # `concept_start` when the fallback learner was copied
    monitoring_start: int = 0  # the first row of the drift detector's baseline
    cooldown_end: int = 0  # drift detection is suspended until this row
    varying_column_count: int = NEVER  # the maximum so far; NEVER before the first count
    retraining_budget: float = _MAX_RETRAINING_BUDGET


@dataclass
class StreamController:
    """The whole state of an online estimator's model."""

    config: OnlineConfig
    learner: OnlineLearner
    window: SlidingWindow
    schedule: RetrainingSchedule
    base_model: Network | None = None  # a batch model, whose residuals the learner fits
    fallback_learner: OnlineLearner | None = None  # a recent copy, restored if a drift proves transient
    warm_start: WarmStartState = field(default_factory=WarmStartState)
    block_log_errors: Array = field(default_factory=lambda: np.zeros(BLOCK_COUNT))
    has_logit_scores: bool = False  # see `logits.py`; it requires a `base_model`

    @property
    def target_count(self) -> int:
        """The number of targets, or of classes."""
        return len(self.learner.target_center)

    @property
    def is_warming_up(self) -> bool:
        """Whether fixed units will be drawn again, which may raise `InputError`."""
        return self.config.has_fixed_units and self.schedule.next_row < NEVER

    def build_network(self) -> Network:
        """Build a snapshot of the sum of the learner and the base model."""
        return add_networks([self.learner.build_network(), *filter(None, [self.base_model])])

    def add_class(self) -> None:
        """Append a one-hot target, which was 0 in all previous rows."""
        if self.base_model:
            self.base_model = self.base_model.transform_outputs(np.eye(self.target_count, self.target_count + 1))
        self.learner = self.learner.append_class()
        self.fallback_learner = self.fallback_learner and self.fallback_learner.append_class()
        self.window.resize_arrays(len(self.window.X), self.window.X.shape[1], self.target_count)

    def _predict_base_model(self, X: Array) -> Array:
        assert self.base_model is not None
        # Row by row, so that rounding does not depend on the batch.
        return np.concatenate([self.base_model.predict(X[i : i + 1]) for i in range(len(X))])

    def _compute_expected_targets(self, predictions: Array) -> Array:
        """Convert predictions to the scale of the targets, in which errors are measured."""
        return logits.compute_probabilities(predictions) if self.has_logit_scores else predictions

    def predict_row(self, X: Array) -> Array:
        """Return exactly what `predict_then_learn` would return for the next row, without learning."""
        predictions = self.learner.predict_then_learn(X, self.window.Y[:0], SERIAL_POOL)
        return predictions if self.base_model is None else predictions + self._predict_base_model(X)

    def predict_then_learn(self, X: Array, Y: Array, columns: Columns, workers: WorkerPool = SERIAL_POOL) -> Array:
        """Predict each row, then learn from it.

        Parameters
        ----------
        X : ndarray or sparse array of shape (row_count, column_count)
            Encoded rows. They may have more columns than earlier rows.
        Y : ndarray of shape (row_count, target_count)
        columns : tuple of Column
        workers : WorkerPool

        Returns
        -------
        ndarray of shape (row_count, target_count)
        """
        window = self.window
        if X.shape[1] > window.X.shape[1]:
            window.resize_arrays(len(window.X), X.shape[1], self.target_count)
        is_writable_row = len(Y) == 1 and isinstance(X, np.ndarray) and X.flags.writeable and Y.flags.writeable
        if is_writable_row and self.base_model is None:  # the same result as below, with less overhead
            predictions = self.learner.predict_then_learn(X, Y, workers)
            self._record_rows(X, Y, predictions, None, columns, workers)
            return predictions
        predictions, start = np.empty(Y.shape), 0
        while start < len(Y):
            end_row = min((window.row_count // _CHUNK_ROW_COUNT + 1) * _CHUNK_ROW_COUNT, self.schedule.next_row)
            chunk = slice(start, start + end_row - window.row_count)
            # Copied, because Numba would compile every loop again for a read-only array.
            start += self._learn_chunk(to_dense(X[chunk]).copy(), Y[chunk].copy(), predictions[chunk], columns, workers)
        return predictions

    def _learn_chunk(self, X: Array, Y: Array, predictions: Array, columns: Columns, workers: WorkerPool) -> int:
        """Run the learner on all rows, then record them block by block. Return how many `predictions` are final.

        If a candidate replaces the learner after some block, the later rows must be run again with the candidate.
        """
        learner, base_predictions = self.learner, None
        if self.base_model is None:
            predictions[:] = learner.predict_then_learn(X, Y, workers)
        else:
            base_predictions = self._predict_base_model(X)
            predictions[:] = self._run_residual_learner(learner, X, Y, base_predictions, workers) + base_predictions
        end = 0
        while end < len(X) and self.learner is learner:
            block = slice(end, end := min(len(X), end + BLOCK_ROW_COUNT - self.window.row_count % BLOCK_ROW_COUNT))
            block_base_predictions = None if base_predictions is None else base_predictions[block]
            self._record_rows(X[block], Y[block], predictions[block], block_base_predictions, columns, workers)
        return end

    def _run_residual_learner(
        self, learner: OnlineLearner, X: Array, Y: Array, base_predictions: Array, workers: WorkerPool
    ) -> Array:
        """Predict each row's correction to `base_predictions`, then learn from the row."""
        if not self.has_logit_scores:
            return learner.predict_then_learn(X, Y - base_predictions, workers)
        corrections = np.empty(Y.shape)
        for row in generate_slices(len(X), 1):  # a row's working response depends on its prediction
            corrections[row] = learner.predict_then_learn(X[row], Y[:0], workers)
            base_scores = base_predictions[row]
            responses = logits.compute_working_responses(Y[row], corrections[row] + base_scores, base_scores)
            learner.predict_then_learn(X[row], responses, workers)
        return corrections

    def _record_rows(
        self,
        X: Array,
        Y: Array,
        predictions: Array,
        base_predictions: Array | None,
        columns: Columns,
        workers: WorkerPool,
    ) -> None:
        """Append rows of one block to the window, and run the checks that are scheduled after them."""
        row_count, schedule = self.window.add_rows(X, Y, predictions, base_predictions), self.schedule
        checks_drift = row_count % BLOCK_ROW_COUNT == 0 and not self.config.has_fixed_units
        if checks_drift:
            self._detect_error_change(columns, workers)
            if row_count % (2 * _NEW_COLUMN_ROW_COUNT) == 0:
                self._detect_new_columns(columns, workers)
        if row_count == schedule.next_row:
            self._retrain_model(columns, workers)
        # Only at the end of a chunk has the learner certainly seen no unrecorded row.
        is_chunk_end = row_count % _CHUNK_ROW_COUNT == 0
        if checks_drift and is_chunk_end and row_count - schedule.concept_start >= _CHUNK_ROW_COUNT:
            self.fallback_learner, schedule.fallback_concept_start = copy.deepcopy(self.learner), schedule.concept_start

    def _detect_error_change(self, columns: Columns, workers: WorkerPool) -> None:
        """Add the last block to the error history, and handle a significant change if the budget allows."""
        window, schedule, row_count = self.window, self.schedule, self.window.row_count
        end = (row_count - 1) % WINDOW_SIZE + 1
        block, scale = slice(end - BLOCK_ROW_COUNT, end), self.learner.target_scale
        predictions = self._compute_expected_targets(window.predictions[block])
        drift.append_block_error(self.block_log_errors, window.Y[block], predictions, scale)
        budget = schedule.retraining_budget + BLOCK_ROW_COUNT / _ROWS_PER_BUDGET_UNIT
        schedule.retraining_budget = min(budget, _MAX_RETRAINING_BUDGET)
        if schedule.retraining_budget < 1 or row_count < schedule.cooldown_end:
            return
        # A new learner's errors are still decreasing, so the first quarter is excluded from the baseline.
        block_count = min((row_count - schedule.monitoring_start) * 3 // (4 * BLOCK_ROW_COUNT), BLOCK_COUNT)
        if drifted_count := drift.count_rows_since_change(self.block_log_errors[BLOCK_COUNT - block_count :]):
            schedule.retraining_budget -= 1
            schedule.cooldown_end = row_count + 2 * drifted_count
            self._handle_drift(self._refine_change_point(row_count - drifted_count), columns, workers)

    def _detect_new_columns(self, columns: Columns, workers: WorkerPool) -> None:
        """Handle a column that starts to vary as drift: it may be informative although the error did not increase."""
        window, schedule = self.window, self.schedule
        previous_count = schedule.varying_column_count
        subsample = window.X[window.get_indices_since(0)[:-_NEW_COLUMN_ROW_COUNT:7]]
        schedule.varying_column_count = max(drift.count_varying_columns(subsample), previous_count % NEVER)
        change_point = window.row_count - _NEW_COLUMN_ROW_COUNT
        if schedule.varying_column_count > previous_count and change_point > schedule.concept_start:
            self._handle_drift(change_point, columns, workers)

    def _refine_change_point(self, block_start: int) -> int:
        """Locate a change near `block_start` to the row, since one earlier row can distort a new learner's scale."""
        indices = self.window.get_indices_since(block_start - BLOCK_ROW_COUNT)[: 3 * BLOCK_ROW_COUNT]
        predictions = self._compute_expected_targets(self.window.predictions[indices])
        offset = drift.find_change_point(np.abs(self.window.Y[indices] - predictions))
        return min(block_start + max(offset - BLOCK_ROW_COUNT, 0), self.window.row_count - 8)

    def _get_training_rows(self, first_row: int) -> tuple[Array, Array]:
        """Return the stored inputs from `first_row` on, and their targets minus the base model's predictions."""
        window, indices = self.window, self.window.get_indices_since(first_row)
        X, Y, base_predictions = window.X[indices], window.Y[indices], window.base_predictions[indices]
        if self.has_logit_scores:
            return X, logits.compute_working_responses(Y, window.predictions[indices], base_predictions)
        return X, Y - base_predictions

    def _train_candidate(
        self, first_row: int, warm_start: WarmStartState, columns: Columns, workers: WorkerPool
    ) -> RetrainingCandidate:
        X, Y = self._get_training_rows(first_row)
        rng = np.random.default_rng([self.config.seed, self.window.row_count, first_row])
        with open_worker_pool(1):  # limits BLAS to one thread
            return train_candidate(self.config, X, Y, columns, warm_start, rng, workers)

    def _replay_fallback(self, concept_start: int, workers: WorkerPool) -> RetrainingCandidate | None:
        """Run a copy of the fallback learner on the later half of the current concept, if it predates that concept."""
        if self.fallback_learner is None or self.schedule.fallback_concept_start == concept_start:
            return None
        learner, row_count = copy.deepcopy(self.fallback_learner), self.window.row_count
        X, Y = self._get_training_rows(row_count - min((row_count - concept_start) // 2, _MAX_VALIDATION_COUNT))
        return RetrainingCandidate(learner, learner.predict_then_learn(X, Y, workers), self.warm_start)

    def _compute_loss_ratio(self, candidate: RetrainingCandidate, row_count: int) -> float:
        """Divide the candidate's clipped squared error on the last `row_count` rows by the current learner's."""
        window = self.window
        indices = window.get_indices_since(window.row_count - min(row_count, _MAX_VALIDATION_COUNT))
        candidate_predictions = candidate.predictions[-len(indices) :] + window.base_predictions[indices]
        predictions = map(self._compute_expected_targets, (candidate_predictions, window.predictions[indices]))
        errors = np.abs(np.array(list(predictions)) - window.Y[indices])
        scale = np.maximum(candidate.learner.target_scale, self.learner.target_scale)
        candidate_loss, current_loss = ((np.minimum(errors, 5 * scale) / scale) ** 2).sum(axis=(1, 2))
        return float((candidate_loss + 1e-30) / (current_loss + 1e-30))

    def _schedule_retraining(self) -> None:
        """Retrain when the age of the concept has doubled, or from 512 rows on, tripled."""
        row_count = self.window.row_count
        age = row_count - self.schedule.concept_start
        interval = min(age if age < 512 else 2 * age, _MAX_RETRAINING_INTERVAL)
        if not self.learner.banks and self.base_model is None and age > _WARM_UP_ROW_COUNT:
            # No column has varied yet, so the warm-up continues.
            self.schedule.concept_start, interval = row_count - _WARM_UP_ROW_COUNT, _WARM_UP_ROW_COUNT
        is_final = self.config.has_fixed_units and self.learner.banks and row_count >= _WARM_UP_ROW_COUNT
        self.schedule.next_row = NEVER if is_final else row_count + interval

    def _retrain_model(self, columns: Columns, workers: WorkerPool) -> None:
        """Train a candidate on the current concept, and keep it, the current learner or the fallback learner."""
        concept_start = self.schedule.concept_start
        age = self.window.row_count - concept_start
        candidate = self._train_candidate(concept_start, self.warm_start, columns, workers)
        self.warm_start, loss_ratio = candidate.warm_start, self._compute_loss_ratio(candidate, (age + 1) // 2)
        # While the window holds the whole concept, a candidate has seen every row, so it need not be better.
        max_loss_ratio = 1.03 if age <= WINDOW_SIZE and self.base_model is None else 0.98
        if self.has_logit_scores and not self.learner.banks:
            # A few misclassified rows dominate the loss, so a short validation often accepts a needless correction.
            max_loss_ratio /= 1 + 32 / age
        is_provisional = self.config.has_fixed_units or (
            self.base_model is None and (age <= _WARM_UP_ROW_COUNT or not self.learner.banks)
        )
        fallback = self._replay_fallback(concept_start, workers)
        if fallback and self._compute_loss_ratio(fallback, age // 2) < 0.8 * min(loss_ratio, 1):
            self.learner, self.schedule.concept_start = fallback.learner, self.schedule.fallback_concept_start
        elif is_provisional or loss_ratio < max_loss_ratio:
            self.learner = candidate.learner
        self._schedule_retraining()

    def _handle_drift(self, change_point: int, columns: Columns, workers: WorkerPool) -> None:
        """Replace the learner if a candidate for concept drift or for covariate shift has a lower loss.

        The first is trained only on the rows from `change_point` on, and the second on earlier rows too.
        """
        window, schedule = self.window, self.schedule
        validation_count = (window.row_count - change_point) // 2
        # A candidate's input map was fitted on the validation rows, so its loss is inflated, more so if they are few.
        candidate, concept_start = self._train_candidate(change_point, WarmStartState(), columns, workers), change_point
        loss_ratio = self._compute_loss_ratio(candidate, validation_count) * (1.05 + 10 / validation_count)
        first_row = max(schedule.concept_start, change_point - _MAX_VALIDATION_COUNT)
        earlier, later = np.split(window.X[window.get_indices_since(first_row)], [change_point - window.row_count])
        if drift.has_covariate_shift(earlier, later):
            shift_candidate = self._train_candidate(first_row, self.warm_start, columns, workers)
            shift_loss_ratio = self._compute_loss_ratio(shift_candidate, validation_count) * 1.05
            if shift_loss_ratio < loss_ratio:
                candidate, loss_ratio, concept_start = shift_candidate, shift_loss_ratio, schedule.concept_start
        if loss_ratio < 1:
            if concept_start == change_point:
                schedule.concept_start = schedule.monitoring_start = change_point
            self.learner, self.warm_start = candidate.learner, candidate.warm_start
            self._schedule_retraining()
