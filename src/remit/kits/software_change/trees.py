"""Reading, comparing and building git trees, none of which touches a checkout or a ref."""

import os
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import IO, NamedTuple, cast

from remit.core.errors import Refused
from remit.kits.software_change import text
from remit.kits.software_change.git import Git, failure, split

FOLDER, LINK, SUBMODULE = "040000", "120000", "160000"
FILES = ("100644", "100755")
SEARCH_SECONDS = 30
MATCHES = 200


class Entry(NamedTuple):
    mode: str
    id: str


def entries(git: Git, tree: str, *paths: str, recursive: bool = False) -> dict[str, Entry]:
    """Return what is on the way to each path and at it, or inside it if it ends with a slash."""
    found = {}
    for line in split(git("ls-tree", "-z", "-r" if recursive else "-t", tree, "--", *paths)):
        about, path = line.split("\t", 1)
        mode, _, id = about.split()
        found[path] = Entry(mode, id)
    return found


def changes(git: Git, old: str, new: str) -> dict[str, tuple[Entry | None, Entry | None]]:
    """Return each file that differs, as it was and as it is."""
    flags = ("-r", "-z", "--no-renames", "--no-abbrev", "--ignore-submodules=none")
    fields = split(git("diff-tree", *flags, old, new))
    found = {}
    for about, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_id, new_id, status = about[1:].split()
        found[path] = (
            None if status == "A" else Entry(old_mode, old_id),
            None if status == "D" else Entry(new_mode, new_id),
        )
    return found


def message(git: Git, commit: str) -> str:
    return git("cat-file", "commit", commit).partition(b"\n\n")[2].decode(errors="replace")


def show(git: Git, old: str, new: str) -> str:
    """Return a commit's message and whole patch. No attribute or character hides any of it."""
    patch = ("diff-tree", "-p", "--no-renames", "--no-ext-diff", "--no-textconv", "--no-color")
    rest = ("--ignore-submodules=none", old, new, "--")
    # Only a deletion may be summed up as "binary": it brings nothing new to read.
    kept = git(*patch, "--text", "--diff-filter=d", *rest)
    # The margin keeps a message from passing for part of the patch.
    about = "".join(f"> {line}\n" for line in message(git, new).splitlines() if old != new)
    return text.shown(f"{about}\n".encode() + kept + git(*patch, "--diff-filter=D", *rest))


def read(git: Git, entry: Entry) -> bytes:
    with git.start("cat-file", "blob", entry.id) as process:
        data = cast(IO[bytes], process.stdout).read(text.FILE_BYTES + 1)
        if len(data) > text.FILE_BYTES:
            process.kill()
            raise Refused(
                f"The file is over {text.FILE_BYTES // 2**20} MiB. It can only be deleted."
            )
        errors = process.communicate()[1]
    if process.returncode:
        raise failure("cat-file", errors)
    return data


def store(git: Git, mode: str, data: bytes) -> Entry:
    return Entry(mode, git.line("hash-object", "-w", "--no-filters", "--stdin", stdin=data))


def build(git: Git, tree: str, files: Mapping[str, Entry | None]) -> str:
    """Return `tree` with these files set or, for None, removed."""
    gone = Entry("0", "0" * len(tree))
    lines = [
        "{} {}\t{}\0".format(*(entry or gone), path)
        for path, entry in sorted(files.items(), key=lambda item: item[1] is not None)
    ]
    with git.holding(tree) as private:
        private("update-index", "-z", "--index-info", stdin=os.fsencode("".join(lines)))
        return private.line("write-tree")


def combine(git: Git, base: Entry | None, one: Entry | None, other: Entry | None) -> Entry | None:
    """Return a file with the changes of both sides, or None if they conflict."""
    if not (base and one and other and {base.mode, one.mode, other.mode} <= set(FILES)):
        return None
    with tempfile.TemporaryDirectory(prefix="remit-merge-") as folder:
        files = [Path(folder, name) for name in ("one", "base", "other")]
        for file, entry in zip(files, (one, base, other), strict=True):
            file.write_bytes(git("cat-file", "blob", entry.id))
        with git.start("merge-file", "-p", *map(str, files)) as process:
            merged = process.communicate()[0]
    mode = other.mode if one.mode == base.mode else one.mode
    return None if process.returncode else store(git, mode, merged)


def search(git: Git, tree: str, pattern: str, path: str, flags: list[str]) -> list[tuple[str, ...]]:
    """Return the path, line number and text of at most one more than `MATCHES` matches."""
    plain = ("-z", "-n", "-I", "--no-color", "--no-column", "--no-textconv")
    arguments = ("grep", *plain, *flags, "-e", pattern, tree, "--", path or ".")
    found: list[tuple[str, ...]] = []
    with tempfile.TemporaryFile() as errors:
        with git.start(*arguments, env={"LC_ALL": "C.UTF-8"}, stderr=errors) as process:
            output = cast(IO[bytes], process.stdout)
            timer = threading.Timer(SEARCH_SECONDS, process.kill)
            timer.start()
            try:
                while len(found) <= MATCHES and (line := output.readline(8192)):
                    if len(fields := line.decode(errors="replace").split("\0", 2)) == 3:
                        found.append((fields[0].removeprefix(f"{tree}:"), *fields[1:]))
                    while line and not line.endswith(b"\n"):
                        line = output.readline(2**20)
            finally:
                timer.cancel()
                timer.join()
                if len(found) > MATCHES:
                    process.kill()
        if len(found) <= MATCHES and process.returncode not in (0, 1):
            if process.returncode < 0:
                raise Refused("The search took too long. Simplify the pattern or give a path.")
            errors.seek(0)
            raise Refused(str(failure("grep", errors.read())))
    return found


def export(git: Git, tree: str, folder: Path) -> None:
    """Write the tree's files into `folder`, with the submodules that the checkout has."""
    folder.mkdir(parents=True, exist_ok=True)
    with git.holding(tree) as private:
        private("checkout-index", "--all", env={"GIT_WORK_TREE": str(folder)})
    for path, entry in entries(git, tree, recursive=True).items():
        if entry.mode == SUBMODULE and (git.root / path / ".git").exists():
            export(Git(git.root / path), entry.id, folder / path)
        elif entry.mode in FILES and "/__pycache__/" in f"/{path}" and path.endswith(".pyc"):
            (folder / path).unlink()  # Python may prefer committed bytecode to edited source.
