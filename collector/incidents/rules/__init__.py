"""One rule for each kind of incident. A rule is a pure function, and never asks the clock."""
