"""The layers that every request passes before Datasette sees it. app.py gives their order."""
