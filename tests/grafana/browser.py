"""Grafana's own front-end code in Chromium. The script is frontend/index.js."""

import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from collector.core.clock import HOUR, now_ms
from tests.support import ROOT, program

_FRONTEND = ROOT / "tests/grafana/frontend"
_ICONS = _FRONTEND / "node_modules/@grafana/ui/dist"
# Grafana's packages do not include its font.
_FONTS = {
    f"public/fonts/inter/Inter-{name}.woff2": (
        _FRONTEND / f"node_modules/@fontsource/inter/files/inter-latin-{weight}-normal.woff2"
    )
    for name, weight in {"Regular": 400, "Medium": 500}.items()
}
_ESBUILD_OPTIONS = [
    "--bundle",
    "--minify",
    "--log-level=error",
    "--external:monaco-editor",  # The code editor is large, and only loaded on demand.
    # Scenes imports this package's files without an extension, which works only through a path.
    "--alias:@grafana/schema=./node_modules/@grafana/schema",
    "--alias:react-custom-scrollbars-2=./scrollbars.cjs",
]
_PAGE = """<!doctype html><meta charset="utf-8">
<main style="padding: 8px"></main><script src="index.js"></script>"""


@dataclass
class View:
    """A dashboard as someone has set it. Variables that are not `chosen` keep their defaults."""

    board: dict
    chosen: dict = field(default_factory=dict)
    until_ms: int = field(default_factory=now_ms)

    @property
    def since_ms(self):
        return self.until_ms - HOUR

    def as_json(self):
        variables = self.board["templating"]["list"]
        span = {"from": self.since_ms, "to": self.until_ms}
        return {"variables": variables, "chosen": self.chosen} | span


class Grafana:
    def __init__(self, page):
        self.page = page

    def interpolate(self, view, texts, *, promql=False):
        return self._call("interpolate", view, texts, promql)

    def rows(self, view, panel, frames):
        """The panel's rows, each with its `cells` by column title and its `links`."""
        return self._call("rows", view, panel, frames)

    def draw(self, view, panel, frames):
        """Draw a table. Gives the `column`, `text`, `off_screen` and `cut` of each cell."""
        self._call("draw", view, panel, frames)
        arrow = " svg" if panel["options"].get("sortBy") else ""  # It loads late, and takes room.
        self.page.locator(f"[role=columnheader]{arrow}").first.wait_for()
        return self.page.evaluate("grafana.drawn()")

    def _call(self, function, view, *arguments):
        script = f"given => grafana.{function}(...given)"
        return self.page.evaluate(script, [view.as_json(), *arguments])


@contextmanager
def open_grafana(browser, folder):
    """Bundle the script into `folder`, and run it in a window 1,280 px wide."""
    esbuild = _FRONTEND / "node_modules/.bin/esbuild"
    assert esbuild.exists(), "Grafana's npm packages are missing. Run `make programs`."
    command = [program("node"), esbuild, "index.js", f"--outdir={folder}", *_ESBUILD_OPTIONS]
    subprocess.run(command, cwd=_FRONTEND, check=True)
    (folder / "index.html").write_text(_PAGE)

    errors = []

    def serve(route):
        path = urlsplit(route.request.url).path.lstrip("/")
        file = _FONTS.get(path) or (_ICONS if path.startswith("public/") else folder) / path
        if file.exists():
            route.fulfill(path=file)
        else:
            errors.append(f"No file for {path}.")
            route.abort()

    page = browser.new_page(viewport={"width": 1280, "height": 600})
    page.on("pageerror", errors.append)
    page.route("**/*", serve)  # No request leaves the browser.
    page.goto("http://grafana.test/index.html")
    assert not errors
    yield Grafana(page)
    assert not errors
