from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from remit.providers.sse import ErrorData, EventReader, EventTooLarge

BOM = b"\xef\xbb\xbf"
PIECES = [
    b"data",
    b"data: ",
    b"event: ",
    b"error",
    b":",
    b" ",
    b"\n",
    b"\r",
    b"\r\n",
    b"\n\n",
    b"x",
    BOM,
]
bodies = st.lists(st.sampled_from(PIECES), max_size=30).map(b"".join)
cuts = st.lists(st.integers(0, 90)).map(sorted)


def read(body, points=(), **limit):
    reader = EventReader(**limit)
    blocks = [body[start:end] for start, end in pairwise([0, *points, None])]
    events = [event for block in blocks for event in reader.feed(block)] + reader.close()
    return [(isinstance(event, ErrorData), event) for event in events]


def by_the_standard(body):
    events, name, data = [], b"", []
    for line in [*body.removeprefix(BOM).splitlines(), b""]:
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.removeprefix(b" ")
        elif not line:
            events.append((name == b"error", b"\n".join(data)))
            name, data = b"", []
    return [event for event in events if event[1]]


@pytest.mark.parametrize("end", [b"\n", b"\r", b"\r\n"])
def test_comments_fields_and_lines_are_read_at_every_cut(end):
    lines = [BOM + b"data: a", b"", b": data: no", b"", b"id: 1", b"data:b", b"data:  c", b""]
    body = end.join([*lines, b"event: error", b"data: d", b"", b"event: e", b"data: f"])
    for points in [*([point] for point in range(len(body))), range(len(body))]:
        assert read(body, points) == [(False, b"a"), (False, b"b\n c"), (True, b"d"), (False, b"f")]


@given(bodies, cuts)
def test_any_body_reads_as_the_standard_says_wherever_it_is_cut(body, points):
    assert read(body, points) == read(body, range(len(body))) == by_the_standard(body)


@given(bodies, cuts)
def test_the_limit_does_not_depend_on_cuts(body, points):
    def outcome(points):
        try:
            return read(body, points, limit=12)
        except EventTooLarge:
            return None

    assert outcome(points) == outcome(())


@pytest.mark.parametrize("block", [b"x" * 1024, b"data: x\n" * 128, b": x\r" * 256], ids=len)
def test_an_endless_event_is_refused_at_the_limit(block):
    reader = EventReader()
    for _ in range(16 * 1024):
        assert reader.feed(block) == []
    with pytest.raises(EventTooLarge):
        reader.feed(block)
