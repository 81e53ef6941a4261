"""Whether this machine can confine a command, asked without Remit's help."""

import functools
import shutil
import subprocess

from tests.services import require


@functools.cache
def _works():
    probe = "bwrap --unshare-all --unshare-user --disable-userns --ro-bind / / --proc /proc true"
    return (
        shutil.which("bwrap") and not subprocess.run(probe.split(), capture_output=True).returncode
    )


def require_bubblewrap():
    require(_works(), "bubblewrap 0.8 or later, with user namespaces, is not available")
