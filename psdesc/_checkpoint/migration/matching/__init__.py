"""Which parameter of the new job goes on from which of the old one, weight by weight."""
