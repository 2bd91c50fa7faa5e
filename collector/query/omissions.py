"""What a large value holds that is not words: base64, HTML's layout and long lists of floats.

Indexing those takes as much room as the value itself. Each function puts BREAK where it leaves
something out, so that no phrase matches across the hole. `text.searchable` applies them.
"""

import re

BREAK = "\0"
LONG_STRING = 1000  # Nothing is left out of a shorter one.
# A long string keeps this many characters as they are, so that a field query finds it by its start.
HEAD = 100

_LEAST_FRACTIONS = 64
_ONLY_NUMBERS = re.compile(r"(?:[-+.0-9eE \t\r\n,:\[\]{}]++|null)*+")
_FRACTION = re.compile(r"\.[0-9]+(?:[eE][-+]?[0-9]+)?")
_ELEMENT = re.compile(r"[-+0-9A-Za-z]+")

_LINE = 76  # Of base64 in MIME. The ends of its lines have been decoded to spaces.
_BASE64 = re.compile(
    f"(?<![0-9A-Za-z+/_-])(?:[0-9A-Za-z+/_-]{{1000,}}+|(?:[0-9A-Za-z+/]{{{_LINE}}}  ?){{13,}}+)"
)

# Only HTML's own tags and attributes are left out, since those of XML may be data.
_NAME = (
    "/?(?:a|b|blockquote|body|br|center|code|div|em|font|h[1-6]|head|hr|html|i|img|li|link|meta|ol"
    "|p|pre|small|span|strong|style|table|tbody|td|tfoot|th|thead|title|tr|u|ul)(?=[ />])"
)
_STYLE_SHEET = "style(?: [^<>]*+)?>[^<]*+"
_VALUE = """(?:"[^"<>]*+"|'[^'<>]*+'|[^ "'<>]++)"""
_TAG = f"<(?:{_STYLE_SHEET}|{_NAME}(?: ++[0-9a-z:-]++={_VALUE})*+ *+/?>)"
_TAGS = re.compile(f"{_TAG}(?: *+{_TAG})*+", re.ASCII | re.IGNORECASE)
_LAYOUT = re.compile(
    f"<(?:{_STYLE_SHEET}|{_NAME})| (?:align|bgcolor|border|cellpadding|cellspacing|class|color"
    f"|colspan|face|height|rel|role|rowspan|style|target|valign|width)={_VALUE}",
    re.ASCII | re.IGNORECASE,
)


def of_numbers(between_strings: str) -> str:
    """Of a long list of fractions only the whole parts stay, by which a field query finds it."""
    text = between_strings
    if text.count(".") < _LEAST_FRACTIONS or not _ONLY_NUMBERS.fullmatch(text):
        return text
    whole_parts = dict.fromkeys(_ELEMENT.findall(_FRACTION.sub("", text)))
    return BREAK + BREAK.join(whole_parts) + BREAK


def of_string(text: str) -> str:
    """For a long string. HTML keeps its text, and attributes such as links and ids."""
    if max(map(len, text.split(" "))) >= _LINE:  # Far quicker than the pattern is on prose.
        text = _BASE64.sub(lambda found: _beyond_head(found, ""), text)
    return _TAGS.sub(lambda found: _beyond_head(found, _LAYOUT.sub(BREAK, found[0])), text)


def _beyond_head(found: re.Match[str], kept: str) -> str:
    if found.end() <= HEAD:
        return found[0]
    return f"{found.string[found.start() : HEAD]}{BREAK}{kept}{BREAK}"
