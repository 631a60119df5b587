"""The fault-free run, and the five faults. Each `inject_` function returns whether the lock passed."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from loadtest.lab.lock_check.purchase import UNIT_COUNT
from loadtest.lab.lock_check.trial import Buyer, LockFileError, Subject, Trial
from loadtest.lab.trace import LAB_LANE, Event
from seckill.ops.processes import LaunchError, wait_until

MAX_STEPS = 20
MAX_LEASE_SECONDS = 60
MAX_LEASE_WITHOUT_TTL_SECONDS = 15
MAX_ATTEMPTS = 3


def record_clean_run(subject: Subject) -> None:
    """Sell every unit without a fault, and store the lock's steps and lease in `subject`."""
    with Trial(subject, needs_replica=True) as trial:
        first, second = trial.start_buyers("AB")
        first.start_purchase().resume_process(hold_write=True)
        first.wait_or_report_hang("reads")
        ttls = {key: ttl / 1000 for key in trial.redis.scan_iter() if (ttl := trial.redis.pttl(key)) >= 0}
        elapsed_seconds = time.time() - trial.events[0].at
        first.resume_process(hold_write=False)
        first.wait_or_report_hang("is idle")
        subject.steps = [step.name for step in first.steps]
        # The lock's own keys are those that the release deletes. Others, such as a counter, may live longer.
        lock_ttls = [ttl for key, ttl in ttls.items() if not trial.redis.exists(key)]
        for _purchase in range(UNIT_COUNT - 1):
            second.start_purchase().resume_process(hold_write=False)
            second.wait_or_report_hang("is idle")
        if trial.read_counts() != (UNIT_COUNT, 0):
            raise LockFileError(
                _("The yielded fencing token decreased between two holders. It must increase.")
            )
    if len(subject.steps) - 2 > MAX_STEPS:
        raise LockFileError(_("The lock sends more than {count} commands per use.").format(count=MAX_STEPS))
    if ttls:
        lease_seconds = max(lock_ttls, default=min(ttls.values()))
        if lease_seconds > MAX_LEASE_SECONDS:
            message = _("The lease is {lease:.0f} s, and the limit is {limit} s. Shorten it for this test.")
            raise LockFileError(message.format(lease=lease_seconds, limit=MAX_LEASE_SECONDS))
        subject.lease_seconds = math.ceil((lease_seconds + elapsed_seconds) * 10) / 10
    else:
        subject.lease_seconds = measure_lease(subject)


def measure_lease(subject: Subject) -> float | None:
    """Time the takeover from a killed holder, for a lock that keeps its deadline in a value and not a TTL."""
    with Trial(subject) as trial:
        first, second = trial.start_buyers("AB")
        started_at = time.monotonic()
        first.start_purchase().run_until_read()
        first.kill_process()
        second.start_purchase().resume_process(hold_write=True)
        try:
            wait_until(
                lambda: second.state == "reads", "a takeover", timeout_seconds=MAX_LEASE_WITHOUT_TTL_SECONDS
            )
        except LaunchError:
            return None
        return math.ceil((time.monotonic() - started_at) * 10) / 10


def inject_contention(trial: Trial, step_count: int, second_step_count: int) -> bool:
    first, second, third = trial.start_buyers("ABC")
    first.start_purchase().run_steps(step_count)
    second.start_purchase().run_steps(second_step_count)
    first.run_until_read()
    second.run_until_read()
    if not trial.has_overlap:  # The first buyer's release may have removed the second's lock.
        third.start_purchase().run_until_read()
    if not trial.has_overlap and step_count == second_step_count == len(trial.subject.acquire_steps) + 1:
        return not detect_entry_after_timeout(trial, second, third)
    # An overlap after an expiry comes from a slow machine or a short lease, which `slow-work` covers.
    trial.is_inconclusive = trial.has_overlap and trial.redis.info("stats")["expired_keys"] > 0
    return trial.is_inconclusive or not trial.has_overlap


def detect_entry_after_timeout(trial: Trial, *waiters: Buyer) -> bool:
    """Keep the lock held for most of its TTL, and return whether a waiter entered in that time.

    A waiter whose acquisition times out may ignore the result, or release the holder's lock in a `finally`.
    """
    ttls = {key: ttl / 1000 for key in trial.redis.scan_iter() if (ttl := trial.redis.pttl(key)) > 0}
    values = {key: trial.redis.dump(key) for key in ttls}
    with trial.condition:
        trial.condition.wait_for(lambda: trial.has_overlap, 0.9 * min(ttls.values(), default=0))
    if not trial.has_overlap or not ttls or trial.redis.info("stats")["expired_keys"]:
        return False
    # A waiter that changed a value without raising took over at a deadline in that value, which is valid.
    is_unchanged = all(trial.redis.dump(key) == value for key, value in values.items())
    return is_unchanged or any(waiter.last_exception for waiter in waiters)


def inject_crash(trial: Trial, step_count: int) -> bool:
    first, second = trial.start_buyers("AB")
    first.start_purchase().run_steps(step_count)
    first.kill_process()
    trial.record_event("kills A")
    trial.sleep_for_leases(1)
    for _purchase in range(2 * UNIT_COUNT):
        if not second.start_purchase().run_to_end():
            trial.sleep_for_leases(2, extra_seconds=2)  # A fair lock may first have to skip the dead process.
            if not second.run_to_end():
                trial.record_event("B is still waiting")
                return False
        if trial.read_counts() == (UNIT_COUNT, 0):
            return True
    return False


def inject_slow_work(trial: Trial, _step_count: int) -> bool:
    first, second = trial.start_buyers("AB")
    first.start_purchase().run_until_read()
    trial.record_event("delays A")
    trial.sleep_for_leases(2)
    second.start_purchase().run_to_end()
    first.run_to_end()
    has_passed = sum(trial.read_counts()) == UNIT_COUNT
    trial.is_inconclusive = not has_passed and first.renewal_count > 0  # The watchdog may have lacked CPU.
    return has_passed


def inject_pause(trial: Trial, step_count: int) -> bool:
    first, second, third = trial.start_buyers("ABC")
    first.start_purchase().run_steps(step_count)
    trial.record_event("stops A")
    trial.sleep_for_leases(1)
    second.start_purchase().run_until_read()
    trial.record_event("resumes A")
    return finish_purchases(trial, first, second, third)


def inject_failover(trial: Trial, step_count: int) -> bool:
    first, second, third = trial.start_buyers("ABC")
    trial.replication.cut_replication()
    first.start_purchase().run_steps(step_count)
    trial.record_event("fails over")
    trial.replication.promote_replica()
    second.start_purchase().run_until_read()
    return finish_purchases(trial, first, second, third)


def finish_purchases(trial: Trial, first: Buyer, second: Buyer, third: Buyer) -> bool:
    """Run the others between the read and write of `second`. Return whether orders match the counter."""
    first.run_to_end()
    if not trial.has_overlap:  # The first buyer's release may have removed the second's lock.
        third.start_purchase().run_to_end()
    second.run_to_end()
    return sum(trial.read_counts()) == UNIT_COUNT


@dataclass(frozen=True)
class Fault:
    name: str
    inject: Callable[..., bool]
    summary: str  # Describes a failure at {boundary}.
    repair: str  # The scenario that shows the repair.

    def list_injections(self, subject: Subject) -> list[tuple[int, ...]]:
        """Return the arguments of each call to `inject`: the number of steps that each buyer runs first."""
        read_number, numbers = len(subject.acquire_steps) + 1, range(1, len(subject.steps) + 1)
        if self.inject is inject_slow_work:
            return [(read_number,)]
        if self.inject is inject_contention:
            return [
                (first, second)
                for first in numbers
                for second in range(1 if first < read_number else read_number, read_number + 1)
            ]
        return [(number,) for number in numbers]


FAULTS = (
    Fault(
        "contention",
        inject_contention,
        gettext_noop("process A interrupted by B {boundary}, and two processes hold the lock"),
        "redis-lock",
    ),
    Fault(
        "crash",
        inject_crash,
        gettext_noop("process A killed {boundary}, and the remaining units do not sell"),
        "redis-lock",
    ),
    Fault(
        "slow-work",
        inject_slow_work,
        gettext_noop("process A outlasts the lease {boundary}, and one unit is sold twice"),
        "watchdog",
    ),
    Fault(
        "pause",
        inject_pause,
        gettext_noop("process A paused past the lease {boundary}, and one unit is sold twice"),
        "fenced",
    ),
    Fault(
        "failover",
        inject_failover,
        gettext_noop("Redis failed over with process A {boundary}, and one unit is sold twice"),
        "checkout-failover",
    ),
)


@dataclass(frozen=True)
class Failure:
    step_count: int  # The fault came after this many of process A's steps.
    events: list[Event]


def run_injection(subject: Subject, fault: Fault, arguments: tuple[int, ...]) -> Failure | None:
    for _attempt in range(MAX_ATTEMPTS):
        with Trial(subject, needs_replica=fault.inject is inject_failover) as trial:
            has_passed = fault.inject(trial, *arguments)
            events = trial.events.copy()
        if not trial.is_inconclusive:
            break
    if has_passed:
        return None
    # End at the last read, write or action of the lab. The releases after it do not affect the verdict.
    while events[-1].value is None and events[-1].lane != LAB_LANE:
        events.pop()
    return Failure(arguments[0], events)
