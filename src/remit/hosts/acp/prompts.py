"""A client's prompt as a task."""

import base64
from collections.abc import Sequence
from typing import NamedTuple

from acp import schema

from remit import Attachment, UsageError


class Task(NamedTuple):
    text: str
    attachments: list[Attachment]
    typed: bool
    """Whether the text is only what the user wrote, with nothing from a file among it."""


def task_of(blocks: Sequence[object]) -> Task:
    """A link is passed on as words and never opened, since only the agent's tools may read."""
    texts, attachments = [], []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                texts.append((block.text, True))
            case schema.ResourceContentBlock():
                texts.append((f"[link to {block.name}: {block.uri}]", False))
            case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as one):
                texts.append((f"[resource {one.uri}]\n{one.text}\n[end of resource]", False))
            case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as one):
                name = one.uri.rpartition("/")[2]
                attachments.append(Attachment(one.mime_type or "", _decoded(one.blob), name))
            case schema.ImageContentBlock():
                attachments.append(Attachment(block.mime_type, _decoded(block.data)))
            case _:
                raise UsageError("A prompt can hold text, images and resources, but no audio.")
    text = "\n".join(text for text, _ in texts)
    if not (text.strip() or attachments):
        raise UsageError("The prompt is empty. Say what the agent should do.")
    return Task(text, attachments, all(typed for _, typed in texts))


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data, validate=True)
    except ValueError as error:
        raise UsageError(f"An attachment is not base64: {error}") from None
