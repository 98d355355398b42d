"""Prometheus metrics. Labels hold only the names of served models, never a request's text."""

import functools
import os

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
    multiprocess,
)

SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
"""Names the folder through which workers add up their figures."""

_SECONDS = (1e-4, 2.5e-4, 1e-3, 2.5e-3, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics:
    """One server's metrics, in a registry of their own."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        histogram = functools.partial(Histogram, registry=registry, buckets=_SECONDS)
        gauge = functools.partial(Gauge, labelnames=["model"], registry=registry)
        self.request_seconds = functools.cache(
            histogram(
                "tensorwright_request_seconds",
                "Predictions, from arrival to reply.",
                ["model", "version", "protocol", "code"],
            ).labels
        )
        self.queue_seconds = histogram(
            "tensorwright_queue_seconds", "Time that requests waited for a thread.", ["model"]
        )
        self.batch_requests = histogram(
            "tensorwright_batch_requests",
            "Requests taken from the queue together.",
            ["model"],
            buckets=(1, 2, 4, 8, 16, 32, 64),
        )
        self.queue_length = gauge(
            "tensorwright_queue_length", "Requests waiting now.", multiprocess_mode="livesum"
        )
        self.model_version = gauge(
            "tensorwright_model_version",
            "The version that takes traffic, or -1.",
            multiprocess_mode="livemin",
        )
        self.cut_texts = Counter(
            "tensorwright_cut_texts", "Texts that were read in part.", ["model"], registry=registry
        )
        self.load_failures = Counter(
            "tensorwright_load_failures", "Versions found broken.", ["model"], registry=registry
        )

    def text(self) -> bytes:
        """Every worker's figures, in Prometheus's text format."""
        registry = self._registry
        if SHARED_FOLDER_VARIABLE in os.environ:
            registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)
