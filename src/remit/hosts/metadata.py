"""What one host leaves in a run's metadata for the others to read."""

from remit import Report

WORKER = "remit.worker"
"""The queue whose workers will continue the run."""


def worker_queue(run: Report) -> str | None:
    """Return that queue, unless the run has ended, after which no worker takes it up by itself."""
    return run.metadata.get(WORKER) if run.status is None or run.status.waiting else None
