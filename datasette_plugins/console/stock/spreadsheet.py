"""CSV as a spreadsheet needs it, for the links that add `_spreadsheet`. Scripts get exact text."""

import json
import re

EXACT_BELOW = 10**15  # A spreadsheet keeps 15 digits.
# An escaped backslash is matched too, so that what follows it is not taken for an escape.
_ESCAPES = re.compile(r"\\\\|(?:\\u(?!00[0-9])[0-9a-fA-F]{4})+")
# Depending on its locale, a spreadsheet reads such text as a number, an amount, a date or a time.
_NUMBER_LIKE = re.compile(r"(?=.*?[0-9])[-+0-9.,:/%$€£() ]++([eE][-+]?[0-9]+)?")
# Numbers and dates as Python and SQL write them. People want to sort and sum these.
_NUMBER_OR_DATE = re.compile(
    r"""
    -? (0 | [1-9][0-9]{0,14})
    | -? (0 | [1-9][0-9]{0,15}) \. (0 | [0-9]*[1-9])
    | -? [1-9] (\.[0-9]+)? e [-+] [0-9]{2,3}
    | [0-9]{4}-[0-9]{2}-[0-9]{2} (\ [0-9]{2}:[0-9:.]+)?
    """,
    re.VERBOSE,
)
_LONGEST_CELL = 32_000  # Excel's limit is 32,767, counted in UTF-16.
_CUT_CELL = " … [cut to fit a cell; JSON has all of it]"


def adapted(text: str) -> str:
    """A cell that a spreadsheet shows as it was meant."""
    if text.startswith(("{", "[", '"')):
        text = _ESCAPES.sub(_decode, text) if "\\u" in text else text
    elif _NUMBER_LIKE.fullmatch(text) and not _NUMBER_OR_DATE.fullmatch(text):
        text = f"'{text}"
    if 2 * len(text) > _LONGEST_CELL and len(units := text.encode("utf-16-le")) > 2 * _LONGEST_CELL:
        text = units[: 2 * _LONGEST_CELL].decode("utf-16-le", "ignore") + _CUT_CELL
    return text


def _decode(escapes: re.Match[str]) -> str:
    """Python writes `ë` as an escape. Half of a surrogate pair has no other form, and stays."""
    text: str = json.loads(f'"{escapes[0]}"')
    return escapes[0] if re.search(r"[\\\ud800-\udfff]", text) else text
