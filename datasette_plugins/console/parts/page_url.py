"""A page's URL. It holds all of the page's filters, so the page's links are made from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

from datasette import Request

from collector.core import values
from collector.query.filters import PARAMETERS, Filters, parse_filters, parse_parameter
from collector.query.text import fold
from datasette_plugins.history import parameters

_PAGING = ("_next", "page")


@lru_cache(256)  # A page's hundreds of links share most of their parameters.
def _encoded(pair: tuple[str, str]) -> str:
    return urlencode([pair])


class Chip(NamedTuple):
    name: str
    value: str
    without: str


@dataclass(frozen=True)
class PageUrl:
    path: str
    pairs: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, path: str, request: Request) -> "PageUrl":
        return cls(path, tuple(parse_qsl(request.query_string)))

    def __str__(self) -> str:
        return f"{self.path}?{'&'.join(map(_encoded, self.pairs))}" if self.pairs else self.path

    def all(self, name: str) -> list[str]:
        return [value for key, value in self.pairs if key == name]

    def get(self, name: str, default: str = "") -> str:
        return next(iter(self.all(name)), default)

    def replace(self, /, **changes: Any) -> "PageUrl":
        """This URL with some parameters replaced, or removed by None. It leads to page one."""
        replaced = (*changes, *_PAGING)
        kept = [pair for pair in self.pairs if pair[0] not in replaced]
        added = [(name, str(value)) for name, value in changes.items() if value not in (None, "")]
        return PageUrl(self.path, (*kept, *added))

    def adding(self, name: str, value: str) -> "PageUrl":
        """This URL with one more value of a parameter that may be repeated."""
        return PageUrl(self.path, (*self.without(name, value).pairs, (name, value)))

    def without(self, name: str, value: str) -> "PageUrl":
        kept = (pair for pair in self.pairs if (pair[0], pair[1].strip(" :")) != (name, value))
        return PageUrl(self.path, tuple(kept))

    def at(self, path: str, *names: str) -> "PageUrl":
        """Another page, with the named parameters carried over."""
        return PageUrl(path, tuple(pair for pair in self.pairs if pair[0] in names))

    def filters(self, *names: str) -> Filters:
        """All of its filters, or only the named ones."""
        return parse_filters((self.at("", *names) if names else self).arguments())

    def parameter(self, name: str, kind: str = "") -> Any:
        """Its value as /v1 would read it, under this name or else under `kind`."""
        return parameters.parse(kind or name, {kind or name: self.all(name)})

    def chosen(self, name: str, *options: str) -> Any:
        """A parameter that takes one of a few words. The first is its default."""
        return parse_parameter(name, self.get(name, options[0]), values.choice(*options))

    def number(self, name: str, least: int = 0) -> int:
        return int(parse_parameter(name, self.get(name, str(least)), values.integer(least)))

    def column_filters(self) -> list[tuple[str, str]]:
        """The parameters that are neither among `filters` nor options such as `_sort`."""
        return [pair for pair in self.pairs if pair[0] not in PARAMETERS and pair[0][:1] != "_"]

    def arguments(self) -> dict[str, list[str]]:
        return {name: self.all(name) for name, _ in self.pairs}

    def finds(self, *texts: str) -> bool:
        """Whether one of the texts holds the `contains` parameter, in any case or accent."""
        wanted = fold(self.get("contains").strip()).lower()
        return not wanted or any(wanted in fold(text).lower() for text in texts)

    def chips(self, *shown_elsewhere: str) -> Iterator[Chip]:
        """The filters in force, each with the link that removes it."""
        filters = self.filters()
        for name in dict(self.pairs):
            value = vars(filters).get(name, self.get(name))
            if value is None or name in (*shown_elsewhere, *_PAGING) or name.startswith("_"):
                continue
            if isinstance(value, tuple):
                value = ", ".join(value)
            text = str(value).lower() if isinstance(value, bool) else str(value)
            yield Chip(name, text, str(self.replace(**{name: None})))
