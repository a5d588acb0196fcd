"""Server tables that behave as Paddle's, each built from its descriptor alone."""
