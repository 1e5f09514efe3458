"""Progress reporting for fits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

ProgressCallback = Callable[[], None]  # advances by one step
ProgressReporter = Callable[[str, int], ProgressCallback]  # starts a stage, given its name and maximum step count


def ignore_progress(stage: str, step_count: int) -> ProgressCallback:
    """Start a stage that reports nothing."""
    return lambda: None


@contextmanager
def open_progress_bar(is_enabled: bool) -> Iterator[ProgressReporter]:
    """Yield a reporter that shows a progress bar on standard error, and clears it when the block ends."""
    if not is_enabled:
        yield ignore_progress
        return
    import rich.console
    import rich.progress

    with rich.progress.Progress(console=rich.console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Preparing", total=None)

        def start_stage(stage: str, step_count: int) -> ProgressCallback:
            bar.reset(task, total=step_count, description=stage)
            return lambda: bar.advance(task)

        yield start_stage
