import pytest

from remit.documents import DocumentError

HEAD = "format: remit.agent/1\nname: worker\nmodel: openai-chat:m\n"
"""Three lines, so what follows starts on line 4."""


def faults_of(load, *arguments, **options):
    with pytest.raises(DocumentError) as raised:
        load(*arguments, **options)
    return [str(fault) for fault in raised.value.faults]
