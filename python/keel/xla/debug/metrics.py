"""`torch_xla.debug.metrics`, on top of `keel.metrics()`. Clearing here leaves that alone."""

from collections import Counter

from keel import _metrics

_COUNTERS = {"UncachedCompile": "compiles", "CachedCompile": "cache_hits", "MarkStep": "steps"}
_METRICS = {"CompileTime": "compiles", "ExecuteTime": "executions"}

_at_clearing: dict[str, int] = {}


def _totals() -> tuple[dict[str, int], dict[str, int]]:
    now = _metrics.metrics()
    now["steps"] = _metrics.count_of("steps")
    fallbacks: Counter[str] = Counter()
    for operator, count in now["fallbacks"].items():
        fallbacks["::".join(operator.split(".")[:2])] += count
    counters = {name: now[source] for name, source in _COUNTERS.items()} | fallbacks
    return counters, {name: now[source] for name, source in _METRICS.items()}


def _since_clearing(totals: dict[str, int]) -> dict[str, int]:
    return dict(Counter(totals) - Counter(_at_clearing))


def counter_names() -> list[str]:
    return list(_since_clearing(_totals()[0]))


def counter_value(name: str) -> int | None:
    return _since_clearing(_totals()[0]).get(name)


def metric_names() -> list[str]:
    return list(_since_clearing(_totals()[1]))


def metric_data(name: str) -> tuple[int, float, list[tuple[float, float]]] | None:
    """Returns the count, the total nanoseconds, and the latest samples as (time, nanoseconds)."""
    count = _since_clearing(_totals()[1]).get(name)
    return None if count is None else (count, *_metrics.times(_METRICS[name]))


def executed_fallback_ops() -> list[str]:
    return [name for name in counter_names() if name not in _COUNTERS]


def clear_counters() -> None:
    _at_clearing.update(_totals()[0])


def clear_metrics() -> None:
    _at_clearing.update(_totals()[1])
    _metrics.forget_sites()
    _metrics.forget_times()


def clear_all() -> None:
    clear_counters()
    clear_metrics()


def short_metrics_report(counter_names: list[str] | None = None, metric_names: list[str] | None = None) -> str:
    counters, metrics = map(_since_clearing, _totals())
    lines = [f"Metric: {name}\n  TotalSamples: {n}" for name, n in metrics.items() if name in (metric_names or metrics)]
    lines += [f"Counter: {name}\n  Value: {n}" for name, n in counters.items() if name in (counter_names or counters)]
    return "\n".join(lines)


def metrics_report() -> str:
    return "\n".join((short_metrics_report(), *_metrics.describe_sites()))
