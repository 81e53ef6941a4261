import io
import json
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec import Struct
from ruamel.yaml import YAML

from remit import Limits
from remit.documents import Document
from remit.documents.syntax import Malformed, parse_json, parse_yaml
from remit.documents.toml import parse_toml
from tests.documents.faults import faults_of

SECRET = "sk-live-A1b2C3d4E5f6G7h8I9j0K1"


class Shape(Struct):
    name: str
    limits: Limits = Limits()
    tags: tuple[str, ...] = ()


def checked(path):
    document = Document.read(path)
    shape = document.check(Shape)
    document.settle()
    return shape


def test_every_fault_is_reported_at_once_with_its_line(write):
    text = "nam: a\nlimits:\n  step: 3\n  tokens: many\n  on_approval: wat\ntags: [a, 3]\ntags: []"
    assert faults_of(checked, write("a.yaml", text)) == [
        'a.yaml:1: unknown key "nam" (did you mean "name"?)',
        'a.yaml:3: unknown key "step" (did you mean "steps"?)',
        'a.yaml:4: "tokens" must be a whole number, not text',
        'a.yaml:5: "on_approval" must be wait or refuse (did you mean "wait"?)',
        'a.yaml:6: item 2 of "tags" must be text, not a whole number',
        'a.yaml:7: duplicate key "tags" (first on line 6)',
    ]


def test_json_has_lines_and_refuses_a_duplicate(write):
    text = '{\n\t"name": "a",\n\t"limits": {\n\t\t"steps": -1\n\t},\n\t"name": "b"\n}'
    first, second = faults_of(checked, write("a.JSON", text))
    assert first.startswith("a.JSON:4: Limits.steps must be")
    assert second == 'a.JSON:6: duplicate key "name" (first on line 2)'


def test_yaml_is_version_1_2_with_anchors_and_merges():
    text = "a: &a {x: no, y: 2026-01-01, z: 010}\nb: {<<: *a, z: 0x10}\n1: ~\nc: !!str 1"
    base = {"x": "no", "y": "2026-01-01", "z": 10}
    assert parse_yaml(text).data == {"a": base, "b": base | {"z": 16}, "1": None, "c": "1"}


def test_tabs_between_words_are_spaces():
    text = "a:\t1\t# one\nb: x\ty\t\n\t\nc:\n  -\t[1,\t2]\nd: |\n  \tkept\t\ne: '\t'\t\n"
    assert parse_yaml(text).data == {
        "a": 1,
        "b": "x\ty",
        "c": [[1, 2]],
        "d": "\tkept\t\n",
        "e": "\t",
    }


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("a.yaml", LAUGHS, "too large: with aliases expanded"),
        (
            "a.yaml",
            f"a: &a {'x' * 99_999}\nb: [{'*a,' * 99}]",
            "a.yaml:2: the document is too large",
        ),
        ("a.yaml", "a: &a [*a]", "a.yaml:1: this alias names no earlier anchor"),
        ("a.yaml", "[" * 5000, "nested more than 64 deep"),
        ("a.json", "[" * 50_000 + "]" * 50_000, "nested more than 64 deep"),
        ("a.yaml", "#" * 2**21, "a.yaml: the file is over the limit"),
        ("a.yaml", "a: 1\nb: !!python/object/apply:os.getcwd []", "a.yaml:2: tags are not allowed"),
        ("a.yaml", "a: 1\n---\nb: 2", "a.yaml:3: a second document"),
        ("a.yaml", "a:\n\tb: 2", "a.yaml:2: this is not YAML: a tab cannot indent"),
        ("a.py", "def f(x: int): ...", "a.py: a document is YAML or JSON. An agent that is"),
        ("a.toml", "[limits]\nsteps = 1", "named with --deployment"),
        ("a.yaml", "# nothing\n", "the file is empty"),
        ("a.json", '{"a":\nNaN}', "a.json:2: this number"),
        ("a.json", '{"a": "\\ud800"}', "half a character"),
    ],
    ids=lambda value: value[:12],
)
def test_what_cannot_be_read_is_refused_with_its_cause(write, name, text, fault):
    assert fault in faults_of(Document.read, write(name, text))[0]


def test_other_encodings_are_named(write):
    Path("a.yaml").write_bytes("name: a".encode("utf-16"))
    assert "save the file as UTF-8" in faults_of(Document.read, "a.yaml")[0]


@pytest.mark.parametrize(
    "line",
    [
        "{}",
        "x: {}: y",
        'x: "{}',
        "x: *{}",
        "x: !{}!a b",
        "{}: 1",
        "x: {{api_key:{}}}",
        "%{}",
        "name: {}",
    ],
)
def test_no_error_quotes_a_secret(write, line):
    said = "\n".join(faults_of(checked, write("a.yaml", f"tags: []\n{line.format(SECRET)}\n")))
    assert said.startswith("a.yaml:")
    assert "A1b2" not in said


def test_toml_has_a_line_for_every_part():
    text = '''# [not.this]
a = """
[nor.this] = \\"""
"""
[t . "x.y"]
list = [ 1.5,  # ]
  {k = '#', in.ner = 1979-05-27 07:32:00Z},
]
[[r]]
[[r]]
[r.s]
v = true'''
    data, lines, _ = parse_toml(text)
    document = Document(data, "f", None, (), [], lines)
    paths = [
        ["a"],
        ["t", "x.y"],
        ["t", "x.y", "list", 1, "in", "ner"],
        ["r", 1],
        ["r", 1, "s", "v"],
    ]
    assert [document.at(*path).place for path in paths] == ["f:2", "f:5", "f:7", "f:10", "f:12"]


SCALARS = st.none() | st.booleans() | st.integers(-(10**20), 10**20) | st.text(max_size=8)
DATA = st.recursive(
    SCALARS | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text('aé #"', max_size=5), inner)
    ),
    max_leaves=10,
)


@given(DATA, st.sampled_from([None, "\t"]), st.booleans())
def test_json_reads_as_the_standard_library_wrote_it(data, indent, escaped):
    assert parse_json(json.dumps(data, indent=indent, ensure_ascii=escaped)).data == data


@given(DATA)
def test_yaml_reads_as_the_library_does(data):
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.dump({"data": data}, text)
    assert parse_yaml(text.getvalue()).data == yaml.load(text.getvalue())


PIECES = [*"[]{}=:,.-#&*!|>?%'\"\\\n\t a1", '"""', "'''", "<<", "\\u", "[[a]]\n", "a = ", "/*"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
@example('"\\UFFFFFFFF"')
def test_any_text_is_read_or_refused(text):
    for parse in (parse_yaml, parse_json):
        with suppress(Malformed):
            assert parse(text).lines.line >= 1
    try:
        data, lines, _ = parse_toml(text := f"{text}\n#")
        assert list(lines.parts) == list(data)
    except Malformed:
        with pytest.raises(tomllib.TOMLDecodeError):
            tomllib.loads(text)
