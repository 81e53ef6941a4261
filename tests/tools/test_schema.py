import json

import pytest

from remit.core.errors import UsageError
from remit.tools.schema import JsonSchema, JsonSignature
from tests.tools.servers import closed_port

ISSUE = {
    "type": "object",
    "properties": {
        "title": {"type": "string", "maxLength": 20},
        "due": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None},
        "labels": {"type": "array", "items": {"$ref": "#/$defs/label"}},
    },
    "required": ["title"],
    "$defs": {"label": {"enum": ["bug", "docs"]}},
}


def test_valid_arguments_pass_unchanged():
    arguments = JsonSignature(ISSUE, "issue").parse('{"title": "a", "labels": ["bug"]}')
    assert arguments.values == arguments.data == {"title": "a", "labels": ["bug"]}
    assert arguments.values["labels"] is not arguments.data["labels"]
    assert JsonSignature({}, "none").parse(" ").data == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{}", '"title" is a required property'),
        ('{"title": "", "lables": []}', 'unknown key "lables" (did you mean "labels"?)'),
        ('{"title": "", "labels": ["bug", "x"]}', 'labels.1: "x" is not one of'),
        ('{"title": "", "due": "3"}', 'due: "3" is not of type "integer", or due: "3" is not'),
        (json.dumps({"title": "x" * 10**6}), "is longer than 20 characters"),
        (json.dumps({"title": "", "labels": [0] * 1000}), "labels.7: "),
        ('{"title": "\\ud800"}', "half of a surrogate pair"),
        ('{"title": "a", "title": "b"}', "appears twice"),
        ("[]", "must be a JSON object"),
    ],
    ids=range(9),
)
def test_a_fault_is_told_briefly_with_its_place(text, message):
    with pytest.raises(ValueError) as raised:
        JsonSignature(ISSUE, "issue").parse(text)
    assert message in str(raised.value)
    assert len(str(raised.value)) < 1000


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        {"properties": {}, "additionalProperties": True},
        {"properties": {}, "allOf": [{"properties": {"b": {}}}]},
        {"properties": {"a": {}}, "required": ["b"]},
    ],
)
def test_a_schema_that_allows_other_keys_stays_open(schema):
    assert JsonSignature(schema, "open").parse('{"b": 1}').data == {"b": 1}


def test_a_schema_is_read_in_the_draft_that_it_names():
    draft7 = {"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"type": "string"}]}
    JsonSchema(draft7, "pair").check(["a", 1])
    with pytest.raises(ValueError, match="0: 1 is not"):
        JsonSchema(draft7, "pair").check([1])


def test_a_reference_fetches_nothing(tmp_path):
    (file := tmp_path / "schema.json").write_text("{}")
    with closed_port() as listener:
        listener.listen()
        listener.setblocking(False)
        for address in (file.as_uri(), f"http://127.0.0.1:{listener.getsockname()[1]}/schema"):
            for keyword in ("$ref", "$schema"):
                with pytest.raises(UsageError, match="the JSON Schema cannot be used"):
                    JsonSchema({keyword: address}, "outside")
        with pytest.raises(BlockingIOError):
            listener.accept()


def nested(depth):
    return {"not": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "string"}, '"type": "object"'),
        ({"properties": {"a": {"type": "text"}}}, "properties.a.type"),
        ({"properties": {"a": {"pattern": "("}}}, "regex"),
        ({"$ref": "#/nowhere"}, "nowhere"),
        ({"description": "x" * 300_000}, "the limit is 262144"),
        ({"default": object()}, "cannot be written as JSON"),
        (nested(70), "nested more than 64 deep"),
    ],
)
def test_an_unusable_schema_is_named(schema, message):
    with pytest.raises(UsageError, match=f"^the tool: .*{message}"):
        JsonSignature(schema, "the tool")


def test_references_that_multiply_do_not_hang_the_check():
    doubling = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)}
    schema = JsonSchema({"$ref": "#/$defs/0", "$defs": {**doubling, "60": {"type": "null"}}}, "")
    schema.check(None)
    with pytest.raises(ValueError, match="does not fit"):
        schema.check(1)

    branch = {"type": "array", "items": {"$ref": "#"}}
    with pytest.raises(ValueError, match="does not fit"):
        JsonSchema({"anyOf": [branch, branch]}, "").check(json.loads("[" * 60 + "1" + "]" * 60))
