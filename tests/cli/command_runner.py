"""Running a command line in the test's process."""

from typer.testing import CliRunner

from widefit.cli.main import app


def run_command(command, exit_code=0, stdin=None):
    """Check the exit code, and return the result, which has `stdout` and `stderr`."""
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False, input=stdin)
    assert result.exit_code == exit_code, result.output
    return result


def get_output(command):
    return run_command(command).stdout


def get_error_message(command):
    return run_command(command, exit_code=1).stderr
