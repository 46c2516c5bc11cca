"""What `/metrics` reports. No metric holds anything that a client sent."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

POWERS_OF_TWO = [2**power for power in range(16)]


class Metrics:
    """Those of one server."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("minbert_requests", "Requests that have ended.", ["route", "status"], registry=registry)
        self.seconds = Histogram("minbert_request_seconds", "Time to an answer.", ["route"], registry=registry)
        self.in_progress = Gauge("minbert_requests_in_progress", "Accepted and not answered.", registry=registry)
        self.pass_requests = Histogram(
            "minbert_pass_requests", "Requests in one pass of the encoder.", buckets=POWERS_OF_TWO, registry=registry
        )
        self.pass_tokens = Histogram(
            "minbert_pass_tokens", "Tokens in one pass of the encoder.", buckets=POWERS_OF_TWO, registry=registry
        )

    def count_request(self, route: str, status: int, seconds: float) -> None:
        """A request to a `route` has ended with this `status`, after so many `seconds`."""
        self.requests.labels(route, status).inc()
        if status == 200:  # refusals are quick, and would hide how long answers take
            self.seconds.labels(route).observe(seconds)

    def count_pass(self, requests: int, tokens: int) -> None:
        """The encoder has read so many `tokens` for so many `requests` at once."""
        self.pass_requests.observe(requests)
        self.pass_tokens.observe(tokens)
