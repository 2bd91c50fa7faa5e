"""One rule for each kind of incident: a pure function from facts to symptoms."""
