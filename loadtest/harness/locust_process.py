"""Runs a locustfile headless in a subprocess, and reads the responses that it records."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import msgspec

from loadtest.harness.responses import RecordedResponse, ResponseLog
from seckill.ops.processes import LaunchError, Process, run_process, wait_until

decode_responses = msgspec.json.Decoder(RecordedResponse).decode_lines


class LocustRun:
    def __init__(self, process: Process, responses_file: BinaryIO, output_path: Path) -> None:
        self.process, self._responses_file, self._output_path = process, responses_file, output_path
        self._responses: list[RecordedResponse] = []
        self._partial_line = b""

    def read_log(self) -> ResponseLog:
        """Return all responses recorded so far."""
        lines, _, self._partial_line = (self._partial_line + self._responses_file.read()).rpartition(b"\n")
        self._responses += decode_responses(lines)
        return ResponseLog(self._responses.copy())

    def wait_until(
        self, condition: Callable[[ResponseLog], object], description: str, timeout_seconds: float = 60
    ) -> None:
        """Return once `condition(log)` is true. Raise LaunchError on timeout, or if Locust exits first."""

        def check_condition() -> object:
            has_exited = self.process.poll() is not None
            if not (result := condition(self.read_log())) and has_exited:
                self.wait_for_completion()
                raise LaunchError(f"Locust exited before {description}")
            return result

        try:
            wait_until(check_condition, description, timeout_seconds=timeout_seconds)
        except LaunchError as error:
            raise LaunchError(f"{error}. Responses so far: {dict(self.read_log().codes)}") from None

    def wait_for_completion(self, timeout_seconds: float = 120) -> ResponseLog:
        try:
            exit_status = self.process.wait(timeout_seconds)
        except subprocess.TimeoutExpired:
            raise LaunchError(f"Locust did not finish within {timeout_seconds:g} s") from None
        if exit_status:
            raise LaunchError(
                f"Locust exited with status {exit_status}:\n{self._output_path.read_text()[:2000]}"
            )
        return self.read_log()


@contextmanager
def run_locust(
    locustfile: Path, user_count: int, options: Sequence[object], files: Mapping[str, str]
) -> Iterator[LocustRun]:
    """Run Locust in a temporary directory that contains `files`, by name. Kill it when the block exits.

    The locustfile must append each `RecordedResponse`, as a line of JSON, to `responses.jsonl`.
    """
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LOCUST_")}
    command = [
        *(sys.executable, "-m", "locust", "--locustfile", locustfile, "--headless", "--only-summary"),
        *("--loglevel", "ERROR", "--exit-code-on-error", 0),
        *("--users", user_count, "--spawn-rate", user_count, *options),
    ]
    with (
        TemporaryDirectory() as directory,
        Path(directory, "responses.jsonl").open("a+b") as responses_file,
        Path(directory, "output.log").open("wb") as output,
    ):
        for name, text in files.items():
            Path(directory, name).write_text(text)
        with run_process(
            command, stop=signal.SIGKILL, cwd=directory, env=environment, stdout=output, stderr=output
        ) as process:
            yield LocustRun(process, responses_file, Path(output.name))
