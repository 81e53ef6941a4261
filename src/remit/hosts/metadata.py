"""What one host leaves in a run's metadata for the others to read."""

WORKER = "remit.worker"
"""The queue whose workers will continue the run."""
