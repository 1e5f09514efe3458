"""The tuning constants of the batch fit, grouped by the steps of `widefit.training.pipeline.fit_model`.

Targets are standardized, so a loss is a fraction of the target's variance. "LOO" is leave-one-out. Tile sizes and
guards against overflow are not tuning constants, and stay with their code. The user's choices are in `FitConfig`.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple


@dataclass(frozen=True, kw_only=True)
class Preset:
    """The work that a value of the `effort` parameter allows."""

    max_exact_rows: int  # a "small table" has at most this many distinct rows; Cholesky's cost is cubic in it
    small_table_kernel_count: int  # how many of SMALL_TABLE_CANDIDATES are learned
    large_table_kernel_count: int  # how many of LARGE_TABLE_CANDIDATES; each costs another solve
    step_count: int  # Adam steps of variational inference, per kernel
    batch_size: int  # rows per minibatch on a small table; a step's cost is cubic in it
    large_batch_size: int  # the same on a large table
    lbfgs_row_count: int  # rows in the single batch of L-BFGS
    lbfgs_max_iterations: int
    max_centers: int  # an iteration's cost is quadratic in it
    component_count: int  # unknowns of the Nyström solve
    max_iterations: int  # of the conjugate residual solver
    tolerance: float  # that solver stops at a residual of this fraction of the estimated error
    boosting_fold_count: int
    boosting_learning_rate: float
    layer_epoch_count: int  # of the trained hidden layer; 0 omits it


PRESETS = {
    "fast": Preset(
        max_exact_rows=700, small_table_kernel_count=2, large_table_kernel_count=1,
        step_count=40, batch_size=120, large_batch_size=160, lbfgs_row_count=180, lbfgs_max_iterations=24,
        max_centers=6000, component_count=512, max_iterations=3, tolerance=0.3,
        boosting_fold_count=3, boosting_learning_rate=0.2, layer_epoch_count=0,
    ),
    "balanced": Preset(
        max_exact_rows=1500, small_table_kernel_count=2, large_table_kernel_count=1,
        step_count=100, batch_size=176, large_batch_size=234, lbfgs_row_count=264, lbfgs_max_iterations=60,
        max_centers=40_000, component_count=1536, max_iterations=12, tolerance=0.2,
        boosting_fold_count=4, boosting_learning_rate=0.08, layer_epoch_count=25,
    ),
    "best": Preset(
        max_exact_rows=2500, small_table_kernel_count=6, large_table_kernel_count=2,
        step_count=150, batch_size=224, large_batch_size=298, lbfgs_row_count=336, lbfgs_max_iterations=90,
        max_centers=60_000, component_count=3072, max_iterations=16, tolerance=0.1,
        boosting_fold_count=8, boosting_learning_rate=0.04, layer_epoch_count=80,
    ),
}  # fmt: skip


@dataclass(frozen=True)
class RowTuning:
    """Step 1: merging and ordering rows. Kernel centers and LOO residuals come from the leading rows."""

    weight_unit_quantile: float = 0.1  # a low quantile becomes weight 1, so that integer weights count as copies
    negligible_weight_fraction: float = 0.01  # of the total; the lightest rows do not set that unit
    min_rare_feature_rows: int = 4  # moved forward per nearly constant feature, so that it gets centers
    max_rare_row_fraction: float = 0.25  # of the leading rows, which must remain mostly a random sample
    leading_row_count: int = 2048  # every class must occur in this many leading rows,
    min_class_rows: int = 50  # this often, or centers and calibration would miss it
    min_recurrence_factor: int = 5  # with this many input rows per distinct row, new rows are expected to recur,
    max_singleton_fraction: float = 0.2  # unless a class has more of its weight in rows that occur once
    sample_row_range: tuple[int, int] = (500, 6000)  # of the rows that a model keeps for importances
    sample_cell_count: int = 2**20  # bounds that sample's memory
    fixed_layer_cell_count: int = 2**22  # bounds the sample from which fixed units are drawn,
    min_fixed_layer_rows: int = 1000  # which must still show each feature's scale


@dataclass(frozen=True)
class TargetGroupTuning:
    """Which of several regression targets get their own kernel."""

    max_redundant_fits: int = 8  # consecutive; the search for targets that need their own kernel then stops
    min_gain: float = 1.5  # in LOO loss, which is optimistic for the target that the kernel was learned on
    negligible_loss: float = 1e-8  # a smaller improvement does not count
    max_explained_loss: float = 0.8  # any kernel suits a target of noise, which says nothing about the other targets
    max_weight_count: int = 2**25  # every unit has a weight per target, and the groups can double the units
    sample_row_count: int = 2000  # enough to order the targets


@dataclass(frozen=True)
class FeatureTuning:
    """Step 2: feature construction."""

    max_indicators: int = 32  # one-hot features per column; a column with more categories is also target encoded
    max_encoded_targets: int = 4  # more targets are reduced to principal components, as each adds a feature per column
    min_cycle_count: float = 1.5  # with fewer periods in the dates, a calendar cycle cannot be told from a trend
    encoding_prior_range: tuple[float, float] = (0.1, 100)  # in rows; bounds the noisy estimate of the shrinkage
    min_code_count: int = 34  # distinct integers to be read as codes; a warp has a knot at each of fewer values
    min_rows_per_code: int = 4  # codes must repeat for their means to predict other rows
    code_trend_bin_count: int = 8  # of the trend that is removed first, so that a steep one is not taken for codes
    min_code_z_score: float = 5  # out-of-fold code means must predict the target significantly,
    min_code_covariance: float = 0.002  # and by enough to pay for a feature
    min_step_rows: int = 50_000  # with this many rows, a warp's blur of a step is most of the error
    step_bin_count: int = 256  # quantile bins of the scan for steps
    min_step_z_score: float = 6.0  # high, because every bin of every column is tested
    min_step_height: float = 1e-3  # the threshold for a noiseless target
    min_step_sharpness: float = 0.5  # best split's height / binned height; below it the slope is steep but smooth
    max_steps_per_column: int = 8  # each costs a feature
    additive_bin_count: int = 48  # of the additive model, which only has to remove most of the other columns' variance
    additive_sweep_count: int = 3  # of backfitting, for the same reason
    additive_quantile_rows: int = 10_000  # enough to estimate its bin edges
    min_rows_per_category: int = 100  # with fewer, that model would absorb the noise too


@dataclass(frozen=True)
class BankConfig:
    """The initial state of one bank (one additive term of the kernel), and what it may learn."""

    kernel_mixture_weights: tuple[float, ...]  # Matérn 1/2, 3/2, 5/2, Gaussian; zeros stay zero; empty if linear
    scale: float  # the initial root mean square of the coordinates z
    piece_count: int  # per warp
    warp: Literal["none", "straight", "cubic"]  # the form of each piece
    has_mixing: bool = False  # whether a linear map of the warped features is learned


class CandidateConfig(NamedTuple):
    """One kernel to learn. The last bank is linear."""

    banks: tuple[BankConfig, ...]
    use_screening: bool = False  # whether the columns that pass the screening test start with larger scales
    use_pca: bool = False  # whether it is learned on principal components


_ROUGH_BANK = BankConfig((0.15, 0.05, 0.02, 0), scale=2.0, piece_count=16, warp="straight")
# For most tables: warps with many pieces absorb steps, saturation and skew.
FLEXIBLE_BANKS = (
    BankConfig((0.1, 0.1, 0.3, 0.5), scale=0.55, piece_count=16, warp="straight", has_mixing=True),
    _ROUGH_BANK,
    BankConfig((), scale=0.3, piece_count=16, warp="straight"),
)
_MIXED_BANKS = (FLEXIBLE_BANKS[0], replace(_ROUGH_BANK, has_mixing=True), FLEXIBLE_BANKS[2])
# The first bank's warps are differentiable, and the linear bank is ridge regression on the unwarped features.
CUBIC_BANKS = (
    BankConfig((0.1, 0.1, 0.3, 0.5), scale=0.55, piece_count=1, warp="cubic", has_mixing=True),
    _ROUGH_BANK,
    BankConfig((), scale=0.3, piece_count=1, warp="none"),
)
# For nearly noiseless targets, such as a simulator's.
SMOOTH_BANKS = (
    BankConfig((0, 0, 0, 1), scale=0.7, piece_count=1, warp="cubic", has_mixing=True),
    BankConfig((0, 0, 0.1, 0.1), scale=1.0, piece_count=1, warp="cubic"),
    BankConfig((), scale=0.1, piece_count=1, warp="none"),
)
# For factorial designs: a Gaussian ARD kernel, and no parameter that the levels cannot identify.
STATIONARY_BANKS = (
    BankConfig((0, 0, 0, 1), scale=1.5, piece_count=1, warp="none"),
    BankConfig((), scale=0, piece_count=1, warp="none"),
)
# A preset takes a prefix of these. Screening can miss an interaction, so a small table also has an unscreened kernel.
SMALL_TABLE_CANDIDATES = (
    CandidateConfig(FLEXIBLE_BANKS),
    CandidateConfig(CUBIC_BANKS, use_screening=True),
    CandidateConfig(_MIXED_BANKS, use_screening=True),
    CandidateConfig(CUBIC_BANKS),
    *[CandidateConfig(_MIXED_BANKS)] * 2,
)
LARGE_TABLE_CANDIDATES = (CandidateConfig(FLEXIBLE_BANKS, use_screening=True), CandidateConfig(_MIXED_BANKS))
# Without warps, the projection and the input map compose to one matrix. A missing value in a new row can move a weak
# component by a thousand standard deviations, so the linear bank, which would extrapolate, has scale 0.
PCA_CANDIDATE = CandidateConfig(
    (*(replace(bank, piece_count=1, warp="none") for bank in CUBIC_BANKS[:2]), replace(CUBIC_BANKS[2], scale=0)),
    use_pca=True,
)


@dataclass(frozen=True)
class ParameterPrior:
    """The initial standard deviation of a zero-mean normal prior, and Adam's learning rate for that parameter."""

    std: float
    learning_rate: float


@dataclass(frozen=True)
class KernelTuning:
    """Kernel member: the kernel's parameterization. All parameters but the mixing matrix are logarithms of factors."""

    initial_ridge: float = 0.05
    relative_jitter: float = 1e-13  # of K's mean diagonal; keeps K positive definite in floating point
    max_full_rank_features: int = 48  # a full mixing matrix has feature_count^2 parameters
    mixing_rank: int = 12  # beyond that many features
    mixing_sample_rows: int = 256  # enough for that many principal directions
    # A value is an outlier, with its own piece of the warp, if it lies 2 ranges outside the central 96 % of the rows.
    outlier_tail_fraction: float = 0.02
    outlier_range_factor: float = 2
    outlier_min_rows: int = 10
    # Caps on a piece's initial width, in standard deviations, so that outliers do not dominate distances.
    max_unwarped_width: float = 40
    max_single_piece_width: float = 12
    max_piece_width: float = 4
    # Parameters that all rows inform have wide priors; those of one feature or piece have narrow ones.
    ridge_prior: ParameterPrior = ParameterPrior(10.0, 0.2)
    bank_prior: ParameterPrior = ParameterPrior(4.0, 0.1)  # a bank's scale and mixture weights
    column_prior: ParameterPrior = ParameterPrior(1.5, 0.1)
    linear_column_prior: ParameterPrior = ParameterPrior(0.7, 0.1)  # these only adjust the first bank's column scales
    feature_prior: ParameterPrior = ParameterPrior(0.5, 0.1)
    curvature_prior: ParameterPrior = ParameterPrior(0.4, 0.07)
    slope_prior: ParameterPrior = ParameterPrior(0.5, 0.07)
    mixing_prior: ParameterPrior = ParameterPrior(0.3, 0.025)  # its std is divided by sqrt(feature_count)


@dataclass(frozen=True)
class OptimizerTuning:
    """Kernel member: variational inference and L-BFGS."""

    adam_betas: tuple[float, float] = (0.6, 0.9)  # low, because gradients shrink a thousandfold as the ridge falls
    initial_std_fraction: float = 0.3  # the posterior's initial std, as a fraction of min(prior std, 1)
    std_learning_rate: float = 0.1  # for its logarithm
    prior_pseudo_count: int = 2  # observations that a prior's initial std counts as, which steadies small groups
    likelihood_tempering: float = (
        4  # extra initial weight of the data, so that weak structure is found before it decays
    )
    warmup_fraction: float = 0.15  # of the steps; until then the metric is too poor for neighbors, and priors are fixed
    neighborhood_fraction: float = 0.75  # of later batches; random ones never see the fine scale of the full table
    neighborhood_refresh_steps: int = 10  # a refresh maps all rows
    full_batch_factor: float = 1.2  # a table of up to this many batch sizes is not worth splitting
    large_table_batch_count: int = 2  # per step, in parallel; a small table learns its kernels in parallel instead
    min_loo_rows: int = 300  # above it the LOO criterion is used too: it tolerates a wrong noise model, but overfits
    max_full_noise_rows: int = 300  # with more, minibatch noise perturbs the parameters too, so sampling noise shrinks
    min_parameter_noise: float = 0.5  # as 1 / sqrt(rows), down to this fraction of the posterior's std
    # Classification: a single-class neighborhood fits perfectly, and on its own scale would outweigh all other batches.
    batch_data_fit_weight: float = 0.3  # so its scale is blended with a moving average, which also has this rate
    screening_bin_count: int = 5  # quantile bins of the chi-squared test
    screening_row_count: int = 2000
    max_screened_fraction: float = 0.25  # of the columns; if more pass, uniform initial scales already suit them
    screened_variance_fraction: float = 0.5  # of a bank's squared scale, given to the columns that pass
    lbfgs_history_size: int = 30  # long, because the ridge follows a curved valley
    lbfgs_tolerance: float = 1e-5  # on the relative decrease of the objective
    lbfgs_parameter_bound: float = 15  # keeps the objective finite
    lbfgs_min_log_ridge: float = -35  # a simulator's best ridge may be 1e-12
    lbfgs_prior_scale: float = 2  # a parameter with a narrower prior is rescaled, which conditions the problem
    lbfgs_ridge_scale: float = 3  # the log ridge has further to move than the other parameters


@dataclass(frozen=True)
class SearchTuning:
    """Kernel member: which candidate kernels are learned and kept."""

    validation_row_count: int = 1000  # a large table's candidates are compared by an exact solve on this many rows
    min_relative_weight: float = 0.05  # a lighter row fits far better than its weight predicts, biasing the ridge down
    max_smooth_loss: float = 0.04  # SMOOTH_BANKS and incomplete factorials need a lower loss,
    max_cubic_loss_ratio: float = 1.1  # and on a small table only if CUBIC_BANKS are about as good as FLEXIBLE_BANKS
    smooth_optimism: float = 3  # a converged fit's LOO loss is optimistic; it is multiplied by exp(3 features / rows)
    max_smooth_loss_ratio: float = 0.5  # large tables: a sample hides the fine scale, so the win must be clear
    averaging_exponent: int = 3  # kernels are weighted by LOO loss^-3, so a clearly better one dominates
    min_averaging_weight: float = 0.1  # of the best kernel's; a lighter one is not worth its cost in every prediction
    min_noisy_ridge: float = 1e-3  # of the kernel variance; above it, no Gaussian term and no SMOOTH_BANKS
    min_linear_rows: int = 16  # for the ridge regression candidate
    max_linear_mean_weight: float = 2  # where rows recur, leaving out all copies says nothing of how well they fit
    # The ridge candidate's LOO loss is penalized, less so with more features per row, where a kernel's is optimistic.
    linear_loss_factor: float = 1.3  # the factor is 1.3 / (1 + 0.5 features / rows)
    linear_optimism: float = 0.5
    max_linear_loss_ratio: float = 2.2  # above it the stacking weight would be dropped, so the solve is skipped
    linear_ridge_grid: tuple[float, float, int] = (10, 1e-11, 37)  # geometric, relative to the largest eigenvalue
    pca_candidate_count: int = 2  # on a small table
    pca_loss_ratio: float = 1.2  # a PCA kernel is bounded off the data, so it is preferred up to this ratio of losses
    pca_component_count: int = 20
    pca_min_rows_per_component: int = 4
    pca_weak_std: float = 0.05  # of the first component's; distances barely reflect a weaker component
    pca_negligible_std: float = 1e-5  # a weaker one is dropped
    pca_min_explained_variance: float = 0.05  # of the target, by the weak components, beyond chance
    pca_min_spanned_variance: float = 0.5  # of every feature, so that the projection loses none
    elimination_min_features: int = 16  # with fewer, the exponential is most of a unit's cost
    elimination_range_ratio: float = 2.5  # to the median feature; unlike a variance, a range reflects a rare category
    elimination_max_lost_variance: float = 0.05  # of the first bank
    elimination_max_kept_fraction: float = 0.5  # a smaller saving is not worth the risk
    elimination_max_loss_ratio: float = 1.02
    elimination_cell_count: int = 2**22  # bounds the cost of screening the residuals for eliminated features
    elimination_false_positives: float = 0.01  # expected in that screening; one is enough to keep all features


@dataclass(frozen=True)
class FactorialTuning:
    """Kernel member: detecting and fitting a factorial design."""

    sample_row_count: int = 500
    max_level_count: int = 33  # up to this many, each level is a knot of the warp
    max_distinct_fraction: float = 0.6  # of the rows; a factor repeats its levels
    measurement_error: float = 0.005  # of a column's range; measured values this close are one level
    max_spacing_ratio: float = 5  # smooth interpolation overshoots in an interval much wider than the others
    min_logarithmic_gain: float = 1.5  # the spacing must be this much more even on a logarithmic scale
    max_variance_inflation: float = 2  # 1 / (1 - R^2); moving a column that the others predict gives impossible rows
    length_scale_factor: float = 1.7  # longer scales approach polynomial interpolation, which is better between levels
    negligible_loss: float = 1e-6  # what the longer scales may cost on the levels
    max_level_distance: float = 2.0  # between adjacent levels; beyond it, predictions between them revert to the mean
    max_two_level_distance: float = 0.1  # two levels identify only a line
    unexplained_penalty: float = 20  # training residuals that another model predicts show that the target is not smooth


@dataclass(frozen=True)
class SolverTuning:
    """Kernel member: size limits and solvers."""

    max_components: int = 8192  # the largest matrix that is factorized: 0.5 GB per copy
    max_features: int = 20_000
    max_gigabytes: int = 4  # of any one matrix that cannot be tiled
    max_unsketched_units: int = 2048  # sketch="auto" compresses more units than this and the preset's component_count
    unit_overhead_features: int = 16  # a kernel unit costs as much as this many features, beyond its distance
    max_narrow_features: int = 32  # wider tables get fewer centers, which keeps an iteration's cost constant
    rank_factor: float = 2.7  # rank = 2.7 sqrt(rows) makes the preconditioner cost about two iterations
    block_size_factor: float = 1.5  # rows per preconditioner block, relative to that rank
    preconditioner_ridge: float = 0.01  # of the median noise; keeps its Nyström factor well conditioned
    min_precision_fraction: float = 1e-3  # bounds how much a LOO estimate magnifies the error of the iterative solve
    cheap_iteration_rows: int = 15_000  # with more, an iteration is expensive and the tolerance grows as sqrt(rows)
    reduced_rank_factor: int = 2  # a reduced basis has this many times the rank, and one center per feature
    min_reduced_centers_per_feature: float = 1.5  # the linear bank's weights are sums over the centers too
    max_reduced_fraction: float = 0.5  # of the centers; a smaller saving is not worth the approximation
    max_neighbor_gain: float = 0.02  # of the squared error; if neighbors predict more of it, the fine scale matters
    max_neighbor_harm: float = 0.06  # if they add more, the low-rank fit has overfitted, and its residuals mislead
    loo_cell_count: int = 2**22  # rows times components; bounds the LOO residuals that a Nyström solve computes
    min_full_basis_gain: float = 0.005  # of the squared error, which the centers beyond the components must save
    full_basis_test_row_range: tuple[int, int] = (5000, 20_000)  # rows beyond the centers, to measure so small a gain
    min_full_basis_test_ratio: int = 3  # rows per center; with fewer, the pass is too cheap to be worth the test
    # A bank runs in float32 where rounding is below these fractions of the estimated error.
    prediction_rounding: float = 1e-3
    warm_start_rounding: float = 0.1
    iteration_rounding: float = 0.3  # rounding in the product acts like noise on the targets, which the fit averages
    min_float32_units: int = 512  # smaller networks gain little, and stay smooth enough for finite differences
    # Ridge regression on fixed units.
    alpha_grid: tuple[float, float, int] = (1e2, 1e-13, 61)  # geometric, relative to the largest eigenvalue
    alpha_row_count: int = 8192  # rows whose LOO loss selects alpha; GCV would overlook rows of high leverage
    cg_rows_per_component: int = 8  # in the subsample solve that preconditions conjugate gradients
    cg_min_row_factor: int = 4  # the table must be this many times larger than that subsample
    cg_expected_iterations: int = 8  # for the cost comparison with the Gram matrix
    cg_max_iterations: int = 24  # then the Gram matrix is formed after all
    cg_tolerance: float = 1e-4  # the fraction of the objective that may be left to gain
    activation_cost: int = 40  # in multiply-adds


@dataclass(frozen=True)
class BoostingTuning:
    """The tree member. A "step" is the learning rate times a number of rounds."""

    leaves_per_root_row: float = 0.3  # times sqrt(rows): more rows support deeper interactions
    leaf_count_range: tuple[int, int] = (8, 48)
    min_leaf_rows: int = 4
    l2_penalty: float = 3  # in rows; shrinks small leaves
    feature_fraction: float = 0.45  # per tree; subsampling decorrelates the trees, and is faster
    row_fraction: float = 0.8
    split_noise: float = 0.7  # in standard errors of a split; weak features then take turns instead of overfitting
    coarse_bin_count: int = 32  # enough to select a split's feature,
    fine_bin_count: int = 1024  # while its threshold can be nearly exact
    # Early stopping, on the out-of-fold loss and on that of the best blend with the kernel member.
    max_total_step: float = 60
    warmup_step: float = 4  # before it, the trees are too underfitted for the blend to show their value
    min_improvement: float = 2e-4  # relative; a smaller one does not repay the trees that it takes
    overrun_rounds: int = 20  # boosting continues this far past the best round, because the loss is noisy,
    overrun_fraction: float = 0.1  # and this fraction of the rounds so far
    # These bound the time and memory on large tables.
    max_sampled_features: int = 128
    max_sampled_rows: int = 30_000
    max_cell_count: int = 2**23
    row_count_range: tuple[int, int] = (2000, 100_000)


@dataclass(frozen=True)
class AdditiveTuning:
    """The constants of the additive member. Variances are those of scores, per feature."""

    piece_counts: tuple[int, ...] = (12, 8, 5, 3, 2, 1)  # per feature: the first that meets `target_solve_cost` is used
    target_solve_cost: float = 4e8  # outputs times units cubed: about 20 ms per iteration
    max_solve_cost: float = 1e10  # no member above it: 2,150 features, or 215 features and 1,000 classes
    max_elements: int = 2**22  # rows times features or outputs; further rows hardly improve so few unknowns
    update_count: int = 8  # of the variances; the validation loss is flat after that
    final_step_count: int = 2  # Newton steps at the final variances: leave-one-out scores assume a stationary point
    prior_variances: tuple[float, ...] = (0.3, 0.3, 0.1, 0.1, 3.0)  # by component; divided by the count of its features
    prior_strength: float = 0.5  # degrees of freedom of those values: a weak signal must not drive a variance to 0
    pooling_strength: float = 2.0  # degrees of freedom that shrink a feature's variance toward its component's


@dataclass(frozen=True)
class TrainedLayerTuning:
    """The constants of the trained member."""

    unit_count: int = 128  # 256 units and 60 epochs cost twice as much, and gain under 0.5 % in the stack
    fold_count: int = 4  # every row gets a validation score, and the mean of the folds has less variance
    piece_count: int = 32  # per feature: two per half period of the highest frequency
    frequency_count: int = 16  # cosines per spline
    frequency_decay: float = 0.75  # a cosine's amplitude is its frequency to minus this power: smooth terms learn first
    embedding_size: int = 6  # coordinates per feature; 4 and 8 are about as accurate
    target_coordinate_count: int = 256  # wide tables get smaller embeddings: a step's cost is linear in the total
    max_features: int = 2048  # no member above it, where a step costs ten times the usual
    max_rows: int = 100_000  # bounds the time at about 3 million row gradients per fold
    max_elements: int = 2**23  # rows times features or outputs; bounds the memory
    min_rows: int = 40  # a fold of fewer than 10 rows cannot select an epoch
    batch_size: int = 128  # smaller batches are dominated by the interpreter's overhead
    min_epoch_steps: int = 16  # small tables get smaller batches, so that they have enough steps to converge
    max_epoch_steps: int = 128  # large tables get larger batches, which cost less per row
    learning_rate: float = 0.01  # the peak, after one epoch of warm-up; 0.005 and 0.03 are worse for regression
    scale_rate: float = 3.0  # multiplies the rate of the feature scales, so that irrelevant features fade early
    initial_amplitude: float = 0.3  # of the random curves: the initial model is close to one on the plain features
    weight_decay: float = 0.05  # of the scales and both weight matrices; 0.3 underfits
    early_stopping_fraction: float = 0.25  # of the epochs, without improvement; noisy tables stop in half the time


@dataclass(frozen=True)
class StackingTuning:
    """Step 4: selecting and weighting the members. Likelihoods are in nats."""

    min_row_count: int = 64  # fewer distinct rows cannot validate a choice, so the kernel member is used alone
    max_output_count: int = 32  # a tree's cost and size are proportional to it
    prior_precision: float = 500  # high, because validation scores are noisy and biased while averaging is safe
    kernel_optimism: float = 1  # per feature, each of which has hyperparameters that saw the validation rows
    max_loss_ratio: float = 5  # to the best member's; a worse member is dropped without a fit
    min_member_gain: float = 5e-4  # the fraction of the loss that a member must save
    min_member_evidence: float = 1.5  # and this much more, so that chance does not add trees to a smooth model
    max_row_fraction: float = 0.03  # of the validation weight in one row, so that a few copied rows do not decide,
    max_relative_row_weight: float = 10  # but at least this many times the mean
    max_row_count: int = 20_000  # enough for a few weights
    min_weight: float = 0.05  # a lighter member is not worth its cost in every prediction
    # The kernel member's Newton step. Damping adds a fraction of the mean curvature to each row's.
    solve_damping: float = 0.1  # bounds the working response of a confident error
    learning_damping: float = 1  # larger, so that a few such errors do not pass for noise that hides the fine scale
    pilot_smoothing: float = 0.02  # probability spread over all classes; it bounds the logits of improbable ones


@dataclass(frozen=True)
class LinkTuning:
    """Step 5, classification: the link from scores to probabilities."""

    # Dense near 0 and 1, where the logit is steep.
    knots: tuple[float, ...] = (-0.2, -0.05, 0, 0.02, 0.06, 0.15, 0.3, 0.5, 0.7, 0.85, 0.94, 0.98, 1, 1.05, 1.2)
    probability_range: tuple[float, float] = (0.03, 0.97)  # the default link is not certain even at a score of 0 or 1
    max_score_count: int = 150_000  # bounds the cost with many classes
    # Precisions of the normal priors around the default link.
    temperature_precision: float = 0.3
    slope_precision: float = 2.0
    binary_offset_precision: float = 1e-3
    multiclass_offset_precision: float = 4.0
    max_log_slope: float = 8  # keeps the logits finite
    max_iterations: int = 200


@dataclass(frozen=True)
class OutlierTuning:
    """Step 5, regression: the outlier warning. The "range" is that of the central 90 % of the targets."""

    min_row_count: int = 20  # fewer residuals have no reliable quantile
    min_extreme_distance: float = 1.5  # in ranges from the median; rows without LOO residuals are tested beyond it
    max_predicted_rows: int = 1000  # bounds the cost of that
    # An outlier's residual exceeds all four of these.
    quantile_factor: float = 3  # times the 90 % quantile of the residuals
    min_range_fraction: float = 1 / 3
    min_largest_fraction: float = 1 / 20  # of the largest residual
    prediction_factor: float = 2  # times |prediction - median|; spares an outlier's neighbors and multiplicative noise
    min_error_fraction: float = 0.4  # of the squared error; below it, the outliers do not dominate the fit


ROWS = RowTuning()
TARGET_GROUPS = TargetGroupTuning()
FEATURES = FeatureTuning()
KERNEL = KernelTuning()
OPTIMIZER = OptimizerTuning()
SEARCH = SearchTuning()
FACTORIAL = FactorialTuning()
SOLVER = SolverTuning()
BOOSTING = BoostingTuning()
ADDITIVE = AdditiveTuning()
TRAINED_LAYER = TrainedLayerTuning()
STACKING = StackingTuning()
LINK = LinkTuning()
OUTLIERS = OutlierTuning()
