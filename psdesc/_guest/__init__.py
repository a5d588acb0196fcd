"""All that runs in Paddle's interpreter. `main` is the way in.

That may be Python 3.8 with nothing but Paddle, numpy and protobuf. So of psdesc, these modules import only
each other, `_core.catalog.ops`, `_processes.launcher` and `_processes.reporter`.
"""
