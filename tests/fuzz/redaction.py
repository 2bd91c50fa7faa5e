"""Fuzzes the redaction path with atheris. docs/redaction.md says how to run it."""

import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["collector.redaction"]):
    from tests.redaction.redaction_promises import check

from tests.redaction.test_secrets import JSON_TEXTS, TEXTS, filled


def main():
    with tempfile.TemporaryDirectory() as corpus:
        seeds = [*TEXTS, *JSON_TEXTS, *(json.dumps({"a": [text]}) for text in TEXTS)]
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_text(filled(seed))
        atheris.Setup([*sys.argv, corpus], check)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
