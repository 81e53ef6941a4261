"""A tool's docstring, divided between its description and its parameters. No word is lost."""

import re
from collections.abc import Collection, Mapping

_ENTRY = r"""(?mx)^(?P<indent>[ ]*)(?:
    :(?:param|parameter|arg|argument|key|keyword)[ ](?:[^:\n]*[ ])?(?P<sphinx>\w+):
    | @param[ ](?P<epydoc>\w+):
    | (?P<numpy>\w+)(?:[ ]:.*)?$
    | (?P<google>\w+)[ ]*(?:\(.*?\))?:
)(?P<text>.*(?:\n+(?P=indent)[ ].*)*)\n?"""
_TYPES = r"(?m)^[ ]*[:@](?:type \w+|rtype):.*\n?"
_EMPTY_SECTION = (
    r"(?m)^(?:Args|Arguments|Params|Parameters)(?::\n(?!\n* |\S)|\n-+\n(?=\n|\Z|.*\n---))"
)


def read_docstring(text: str, names: Collection[str]) -> tuple[str, Mapping[str, str | None]]:
    """Return a docstring without its entries for these parameters, and what those say."""
    if "\n" not in text:
        return text, {}
    import docstring_parser

    explained = {one.arg_name: one.description for one in docstring_parser.parse(text).params}
    kept, at = [], 0
    while entry := re.compile(_ENTRY).search(text, at):
        name = entry["sphinx"] or entry["epydoc"] or entry["numpy"] or entry["google"]
        said = "".join(entry["text"].split())
        if name in names and name in explained and said in "".join((explained[name] or "").split()):
            kept.append(text[at : entry.start()])
            at = entry.end()
        else:  # It may be a heading, with entries under it.
            kept.append(text[at : (at := entry.start("text"))])
    rest = re.sub(_EMPTY_SECTION, "", re.sub(_TYPES, "", "".join([*kept, text[at:], "\n"])))
    return re.sub(r"\n{3,}", "\n\n", rest).strip(), explained
