"""Carrying what one job has learned over to another."""
