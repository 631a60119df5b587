"""The input and the output of the benchmark subprocess. Imports no Django."""

from msgspec import Struct


class Job(Struct, frozen=True, kw_only=True):
    """The benchmarks to run on one temporary shop."""

    names: list[str]
    database: str
    stored_orders: int
    seconds: float
    worker_count: int
    max_connections: int
    expiring_orders: int
    import_rows: int


class Figure(Struct, kw_only=True, tag=True):
    benchmark: str = ""
    database: str = ""
    stored_orders: int = 0
    unit: str = ""
    rate: float  # `unit` per second.
    p50_ms: float | None  # None if any request was shed, because wrk includes HTTP 503 in its percentiles.
    p99_ms: float | None
    memory_mb: float | None = None
    turned_away: int = 0  # The number of HTTP 503 responses.


class MissingFigure(Struct, tag=True):
    message: str
    is_failure: bool  # False if the benchmark was skipped because an executable is not installed.


class BenchmarkError(Exception):
    """The responses or the stored rows show that the benchmark did not measure the intended work."""
