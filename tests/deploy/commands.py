import subprocess

from seckill.ops.processes import find_executable


def run_seckill(environment, *arguments, expect_failure=False):
    """Run `seckill` and assert its exit status. Return stderr if `expect_failure`, otherwise stdout."""
    command = [find_executable("seckill"), *arguments]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == expect_failure, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    return result.stderr if expect_failure else result.stdout
