"""The `hoofprint` command and the write side. Private: Hoofprint is an application."""
