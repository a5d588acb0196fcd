"""One description of a model, and a reader for each source of one."""
