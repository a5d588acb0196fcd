"""Comparing descriptors by meaning, and grading each change."""
