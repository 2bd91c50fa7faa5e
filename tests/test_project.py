"""The shape of the code and of the docs."""

import ast
import graphlib
import re
import tomllib
from collections import Counter

import pytest
import yaml

from scripts import settings_reference
from tests.support import ROOT

# A package of `collector` imports only from its own layer and those before it.
LAYERS = (
    *("core", "model", "redaction", "grouping", "query", "tracking", "sources"),
    *("history", "store", "fleet", "incidents", "service", "cli"),
)
# What Datasette's documentation offers to plugins. All else goes through internals.py.
DOCUMENTED_DATASETTE = {
    *(f"datasette.{name}" for name in ("hookimpl", "Request", "Response", "NotFound")),
    "datasette.filters.FilterArguments",
    "datasette.plugins.pm",
    "datasette.utils.tilde_decode",
}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_collector_never_imports_the_read_side():
    sources = list((ROOT / "collector").rglob("*.py"))
    assert sources
    assert not [(p, name) for p in sources for name in imports(p) if name.startswith("datasette")]


def test_only_one_module_imports_datasettes_internals():
    importers = {
        path.name
        for path in (ROOT / "datasette_plugins").rglob("*.py")
        for name in imports(path)
        if name.split(".")[0] == "datasette" and name not in DOCUMENTED_DATASETTE
    }
    assert importers == {"internals.py"}


def test_pages_routes_and_tools_reach_a_store_only_through_history():
    plugins = ROOT / "datasette_plugins"
    modules = [*plugins.glob("console/**/*.py"), *plugins.glob("mcp_server/*.py")]
    modules.append(plugins / "api.py")
    stores = ("collector.store", "collector.fleet", "sqlite", "clickhouse")
    direct = {path.name for path in modules for name in imports(path) if name.startswith(stores)}
    # This one narrows Datasette's own table page, which exists only for the file.
    assert direct == {"jobs_table.py"}


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    names = LAYERS[LAYERS.index(layer) + 1 :]
    later = tuple(f"collector.{name}." for name in names)
    sources = list((ROOT / "collector" / layer).rglob("*.py"))
    assert sources
    assert not [(p.name, name) for p in sources for name in imports(p) if name.startswith(later)]


def test_no_module_is_in_an_import_cycle():
    """Imports inside functions count too."""
    paths = [*ROOT.glob("collector/**/*.py"), *ROOT.glob("datasette_plugins/**/*.py")]
    modules = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in paths
    }
    graph = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imports(path)}
        for module, path in modules.items()
    }
    assert "collector.query.tree" in graph["collector.query.parser"]
    graphlib.TopologicalSorter(graph).prepare()


def test_the_server_never_imports_the_command_line():
    sources = [p for p in ROOT.glob("datasette_plugins/**/*.py") if p.name != "__main__.py"]
    assert sources
    assert not [(p, n) for p in sources for n in imports(p) if n.startswith("collector.cli.")]


def test_only_the_choice_of_a_source_imports_from_redis_folder():
    importers = {
        str(path.relative_to(ROOT))
        for package in ("collector", "datasette_plugins")
        for path in (ROOT / package).rglob("*.py")
        if not path.is_relative_to(ROOT / "collector/sources/redis")
        for name in imports(path)
        if name.startswith(("collector.sources.redis", "redis", "hiredis"))
    }
    assert importers == {"collector/sources/connect.py"}


def test_no_folder_holds_over_25_modules():
    paths = [*ROOT.glob("collector/**/[!_]*.py"), *ROOT.glob("datasette_plugins/**/[!_]*.py")]
    folders = Counter(path.parent for path in paths)
    assert [folder for folder, modules in folders.items() if modules > 25] == []


def test_every_package_is_a_layer():
    assert {path.parent.name for path in ROOT.glob("collector/*/__init__.py")} == set(LAYERS)


def test_the_settings_reference_is_current():
    assert settings_reference.PAGE.read_text() == settings_reference.render()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_package_and_chart_have_one_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((ROOT / "helm/hoofprint/Chart.yaml").read_text())
    assert chart["appVersion"] == version
