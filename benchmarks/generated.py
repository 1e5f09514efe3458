"""The check of `tests/generated_tables.py`, on more seeds and larger tables."""

import sys
import traceback
from pathlib import Path

from joblib import Parallel, delayed

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from generated_tables import check_generated_table


def _is_failing_seed(seed):
    try:
        check_generated_table(seed, max_rows=2000)
    except Exception:
        print(f"seed {seed}: {traceback.format_exc(limit=-3)}", file=sys.stderr, flush=True)
        return True
    return False


def count_failures(arguments):
    """Tables of 5 to 2,000 rows on which WideRegressor, WideClassifier or Certified fails or is not finite."""
    failures = Parallel(-1)(delayed(_is_failing_seed)(seed) for seed in range(2000))
    return [f"{sum(failures)} failures in {len(failures):,} tables."]
