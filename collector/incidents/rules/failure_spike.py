"""failure_spike: far more jobs fail on an error than usual."""

from collector.incidents import rise
from collector.incidents.queue_errors import QueueErrors
from collector.incidents.rise import LEAST_SHARE


def failure_spike(errors: QueueErrors, groups: set[str], open_since: int | None) -> int | None:
    """When the spike began, if there is one now."""
    now, limits = errors.now, errors.limits
    if not open_since:
        return errors.rise_start(groups, LEAST_SHARE, of_retries=False)
    series = errors.series(groups, LEAST_SHARE, of_retries=False)
    is_over = rise.is_silent(series, now, limits) or not rise.goes_on(
        series, open_since, now, limits
    )
    return None if is_over else open_since
