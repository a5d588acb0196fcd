"""Launching the user's own command on a small cluster, and judging what it did."""
