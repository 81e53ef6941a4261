import html
import re

from hypothesis import given
from hypothesis import strategies as st

from remit import visible
from remit.hosts.web.markup import Excerpt
from tests.hosts.web.journals import added

OURS = re.compile(r"</?(bdi|mark|pre|div|span|ins|del)( [-\w]+=\"\w+\")*>")
pieces = st.sampled_from(
    ["@@ -1,2 +1,2 @@", "+", "-", " ", "\n", "\r", "<b>", "&lt;", "❤", "\ufe0f"]
)
texts = st.lists(pieces | st.text(max_size=3)).map("".join)


def read(markup):
    """Return what a browser shows of markup that has no tags but ours."""
    text = OURS.sub("", str(markup))
    assert "<" not in text
    return html.unescape(text)


@given(texts)
def test_text_reads_as_it_does_in_the_terminal(text):
    assert read(Excerpt().text(text)) == visible(text)


@given(texts)
def test_a_diff_loses_no_character(text):
    text = f"@@ -1,2 +1,2 @@\n{text}"
    assert read(Excerpt().preview(text)) == visible(text).removesuffix("\n") + "\n"


@given(texts, st.integers(1, 5), st.integers(0, 200))
def test_an_excerpt_knows_and_says_when_it_is_partial(text, lines, chars):
    shown = (excerpt := Excerpt(lines, chars)).text(text)
    assert excerpt.partial == ('class="cut"' in shown) == (shown != Excerpt().text(text))


def test_a_very_long_diff_is_whole_in_a_few_elements():
    shown = Excerpt().preview(diff := added(5000))
    assert (read(shown), shown.count("<ins")) == (diff, 1)


def test_a_removed_line_cannot_pass_for_a_files_name():
    shown = Excerpt().preview("--- a/x\n+++ b/x\n@@ -7,2 +7 @@\n--- a/y\n same\n--- a/z\n")
    assert '<del data-old="7">--- a/y\n</del><span data-old="8" data-new="7"> same\n' in shown
    assert '<span class="file">--- a/z\n</span>' in shown


def test_an_unseen_character_differs_from_its_escape():
    assert Excerpt().text("\u202e") != Excerpt().text("\\u202e")
