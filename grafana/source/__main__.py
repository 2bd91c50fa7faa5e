"""Write the dashboards' JSON."""

from grafana.source import render

for path, text in render().items():
    path.write_text(text)
