"""What the rules are given: one queue at one look, read only as far as a rule asks."""
