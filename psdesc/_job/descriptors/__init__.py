"""A job's descriptors, and one view of their tables that hides the dialect."""
