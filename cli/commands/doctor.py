"""`doctor`: checks that a cluster is ready for a worker, and prints the commands that fix it."""

import asyncio

from ...streams.config.settings import Settings
from ...streams.domains import create_registry
from ...streams.kafka.admin.cluster_diagnostics import diagnose_cluster
from ...streams.kafka.client.cluster import RETRIABLE_ERRORS, Cluster
from ..console import stdout
from ..errors import EXIT_OK, EXIT_PROBLEMS_FOUND, CommandError


def run_doctor(brokers: str, settings: Settings) -> int:
    """Print every finding about the cluster at `brokers`, and return the exit code."""
    try:
        problem_count = asyncio.run(_print_findings(brokers, settings))
    except RETRIABLE_ERRORS as error:
        raise CommandError(f"cannot check the cluster: {str(error) or 'it did not answer in time'}") from None
    if problem_count:
        stdout.print(f"{problem_count} to fix.")
        return EXIT_PROBLEMS_FOUND
    stdout.print("All is well.")
    return EXIT_OK


async def _print_findings(brokers: str, settings: Settings) -> int:
    """Print each finding as it arrives, and return the number that need a fix."""
    cluster = Cluster(brokers, settings, create_registry(settings))
    problem_count = 0
    async for verdict, text, fix_commands in diagnose_cluster(cluster):
        if verdict == "fix":
            problem_count += 1
        indented_commands = (f"      {command}" for command in fix_commands)
        stdout.print(f"{verdict:<5} {text}", *indented_commands, sep="\n", soft_wrap=True)
    return problem_count
