"""The read side, as Datasette plugins. Private: Hoofprint is an application."""
