"""Reading a number out of Prometheus metrics."""

from collections.abc import Iterable, Mapping

from prometheus_client import Metric


def sum_of_samples(families: Iterable[Metric], name: str, labels: Mapping[str, str]) -> float:
    """Over the samples that have this name, and these labels among theirs."""
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
