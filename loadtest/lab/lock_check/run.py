"""Runs every injection concurrently, then prints the verdicts and writes the report."""

import json
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

import msgspec
from django.template.loader import render_to_string
from django.utils import translation
from django.utils.translation import gettext as _
from rich.console import Console
from rich.progress import track
from rich.text import Text

from loadtest.lab.listing import Listing
from loadtest.lab.lock_check.faults import FAULTS, Failure, Fault, record_clean_run, run_injection
from loadtest.lab.lock_check.trial import Subject
from loadtest.lab.options import Options
from loadtest.lab.timeline import Timeline, build_timeline, find_lost_updates, format_event
from loadtest.lab.trace import LAB_LANE

MAX_CONCURRENT_TRIALS = 8  # A trial mostly waits for a lease to expire.


@dataclass(frozen=True)
class Verdict:
    subject: Subject
    fault: Fault
    injection_count: int
    failures: list[Failure]  # The shortest first.

    @property
    def summaries(self) -> list[str]:
        names = [*get_step_names(self.subject), _("returning")]
        boundaries = [
            _("after {previous}, before {next}").format(previous=names[count - 1], next=names[count])
            for count in dict.fromkeys(failure.step_count for failure in self.failures)
        ]
        return [_(self.fault.summary).format(boundary=boundary) for boundary in boundaries]

    @property
    def interleaving(self) -> list[str]:
        events = self.failures[0].events if self.failures else []
        return [f"{_(event.lane)}: {format_event(event)}" for event in events]

    @property
    def timeline(self) -> Timeline:
        events = [
            event
            if event.lane == LAB_LANE
            else msgspec.structs.replace(event, lane=_("Process {name}").format(name=event.lane))
            for event in self.failures[0].events
        ]
        return build_timeline(events, find_lost_updates(events) or {events[-1]})


def check_lock(options: Options) -> bool:
    """Return whether the lock passed every fault. Raise LockFileError if the file cannot be tested."""
    subject = Subject(Path(options.lock_file))
    progress = Console(stderr=True, highlight=False, markup=False, soft_wrap=True, quiet=options.json)
    with progress.status(_("Recording a run without faults")):
        record_clean_run(subject)
    progress.print(describe_subject(subject))
    verdicts = run_injections(subject, progress)
    if options.json:
        with translation.override("en"):
            print(json.dumps([build_json_row(verdict) for verdict in verdicts], indent=2))
    else:
        for verdict in verdicts:
            Console(soft_wrap=True).print(format_verdict(verdict))
    source = Listing(subject.path.name, subject.path.read_text("utf-8-sig", "replace").splitlines())
    context = {"verdicts": verdicts, "description": describe_subject(subject), "source": source}
    Path(options.report).write_text(render_to_string("lab/lock_report.html", context), encoding="utf-8")
    progress.print(_("The timelines are in {path}").format(path=options.report))
    return not any(verdict.failures for verdict in verdicts)


def run_injections(subject: Subject, progress: Console) -> list[Verdict]:
    executor = ThreadPoolExecutor(MAX_CONCURRENT_TRIALS)
    try:
        futures = {
            fault: [
                executor.submit(run_injection, subject, fault, each)
                for each in fault.list_injections(subject)
            ]
            for fault in FAULTS
        }
        pending = [future for group in futures.values() for future in group]
        for future in track(
            as_completed(pending), _("Injecting faults"), len(pending), console=progress, transient=True
        ):
            future.result()
    finally:
        subject.cancelled.set()
        executor.shutdown(cancel_futures=True)
    verdicts = []
    for fault, group in futures.items():
        failures = [failure for future in group if (failure := future.result())]
        verdicts.append(
            Verdict(subject, fault, len(group), sorted(failures, key=lambda each: len(each.events)))
        )
    return verdicts


def get_step_names(subject: Subject) -> list[str]:
    return [{"reads": _("the read"), "writes": _("the write")}.get(step, step) for step in subject.steps]


def describe_subject(subject: Subject) -> str:
    steps = ", ".join(get_step_names(subject))
    if subject.lease_seconds is None:
        return _("Steps: {steps}. The lock never expires.").format(steps=steps)
    return _("Steps: {steps}. The lease is at most {lease:g} s.").format(
        steps=steps, lease=subject.lease_seconds
    )


def build_json_row(verdict: Verdict) -> dict[str, object]:
    return {
        "fault": verdict.fault.name,
        "passed": not verdict.failures,
        "injection_count": verdict.injection_count,
        "failures": verdict.summaries,
        "interleaving": verdict.interleaving,
        "repair": verdict.fault.repair if verdict.failures else None,
    }


def format_verdict(verdict: Verdict) -> Text:
    text = Text(f"{verdict.fault.name:<12}", "bold")
    if not verdict.failures:
        passed = _("passed (injections: {count})").format(count=verdict.injection_count)
        return Text.assemble(text, (passed, "green"))
    shortest, *others = verdict.summaries
    details = [
        *(f"{number:>2}. {line}" for number, line in enumerate(verdict.interleaving, 1)),
        *(_("Also:") + f" {summary}" for summary in others),
        _("The repair:") + f" seckill lab {verdict.fault.repair}",
    ]
    indented = "".join(f"\n{'':12}{line}" for line in details)
    return Text.assemble(text, (_("FAILED"), "bold red"), f" {shortest}", indented)
