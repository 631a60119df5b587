"""The validated options of `seckill lab`, passed to the lab's process as JSON."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Size:
    units: int = 100
    buyers: int = 200
    delay: float = 0  # Seconds of business work in each purchase.
    locust_workers: int = 0


@dataclass(frozen=True)
class Options:
    scenarios: list[str]
    size: Size
    postgresql: bool
    report: str
    json: bool
    keep: bool
    language: str = "en"
    lock_file: str = ""
