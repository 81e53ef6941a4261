"""One page of a file."""

import os
from collections.abc import Sequence

from msgspec import Struct

from remit.core.errors import Refused
from remit.tools.files import handles
from remit.tools.files.guarding import Access
from remit.tools.files.text import MAX_BYTES, decoded, revision_of
from remit.tools.files.tree import Tree

_BLOCK = 2**20


class Page(Struct, frozen=True, kw_only=True, omit_defaults=True):
    revision: str | None
    """Of the whole file. `None` if it is too large to change."""
    size_bytes: int
    next_offset: int | None = None
    crlf: bool = False
    """Whether lines that end in `\\n` here end in `\\r\\n` in the file."""
    text: str


def read(tree: Tree, names: Sequence[str], line: int | None, offset: int, max_bytes: int) -> Page:
    path = "/".join(names)
    if line and offset:
        raise Refused("Give line or offset, not both.")
    with tree.parent(names, Access.READING) as folder:
        tree.admit_file(folder, names, Access.READING)
        with handles.file_in(folder, names[-1]) as file:
            # The revision comes first: if the file changes meanwhile, it is stale, which is safe.
            size = os.fstat(file).st_size
            revision = revision_of(handles.read(file, size)) if size <= MAX_BYTES else None
            if line:
                offset = _start_of(line, file, tree, path)
            if offset > size:
                raise Refused(f"The offset is past the end of {path}, which has {size} bytes.")
            data = os.pread(file, max_bytes + 1, offset)
    if offset and data and _continues(data[0]):
        raise Refused(f"The offset {offset} is inside a character. Use a next_offset, or line.")
    end = _page_end(data, max_bytes)
    text = decoded(data[:end], path)
    return Page(
        revision=revision,
        size_bytes=size,
        next_offset=offset + end if end < len(data) else None,
        crlf="\r\n" in text,
        text=text.removeprefix("" if offset else "\ufeff").replace("\r\n", "\n"),
    )


def _continues(byte: int) -> bool:
    return byte & 0xC0 == 0x80


def _page_end(data: bytes, most: int) -> int:
    """End after a line if one fits, and never inside a character or a line end."""
    if len(data) <= most:
        return len(data)
    if end := data.rfind(b"\n", 0, most) + 1:
        return end
    ends = range(most, most - 4, -1)
    return next((n for n in ends if not _continues(data[n]) and data[n - 1 :] != b"\r\n"), most)


def _start_of(line: int, file: int, tree: Tree, path: str) -> int:
    at, left = 0, line - 1
    while block := os.pread(file, _BLOCK, at):
        tree.check()
        if (ends := block.count(b"\n")) >= left:
            return at + len(block) - len(block.split(b"\n", left)[-1])
        at, left = at + len(block), left - ends
    if left:
        raise Refused(f"{path} ends at line {line - left}.")
    return at
