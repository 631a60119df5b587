import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from django.core.management import CommandError, call_command

from loadtest.drills.catalogue import DEFAULT_DRILL_NAMES
from tests.deploy.compose import ROOT
from tests.loadtest.isolation_helpers import create_decoy_servers, write_broken_build


def run_drills(*arguments, build=ROOT, **variables):
    command = [sys.executable, "-c", "from seckill.cli import main; main()", "drill", *arguments]
    return subprocess.run(command, cwd=build, env=os.environ | variables, capture_output=True, text=True)


def test_unknown_drill_is_rejected_with_choices():
    with pytest.raises(CommandError, match=r"no drill 'fire'.*holder-killed"):
        call_command("drill", "fire")


@pytest.mark.full
@pytest.mark.timeout(1500)
def test_all_drills_pass_using_only_temporary_servers():
    with create_decoy_servers() as variables:
        result = run_drills("--json", **variables)
    results = json.loads(result.stdout)
    assert {each["drill"]: each["problems"] for each in results} == {
        name: [] for name in DEFAULT_DRILL_NAMES
    }, result.stderr
    assert all(each["passed"] and each["orders"] >= each["units"] for each in results)
    assert sum(each["refunds"] for each in results) > 0
    assert result.returncode == 0


@pytest.mark.full
def test_build_that_rejects_unknown_outcomes_fails_drill(tmp_path):
    mutation = "REJECTION_RESPONSES[Rejection.BUSY] = (409, *REJECTION_RESPONSES[Rejection.BUSY][1:])"
    write_broken_build(tmp_path, "seckill/http/responses.py", mutation)

    result = run_drills("commit-reply-lost", build=tmp_path, PYTHONPATH=str(tmp_path))

    Path(result.stderr.split()[-1]).unlink()  # The servers' log, which is kept after a failure.
    assert result.returncode == 1
    assert "FAILED" in result.stdout
    assert "received busy, but has order" in result.stdout
