"""Descriptors and program, resolved once, for every judge to read. A faulty job resolves too."""
