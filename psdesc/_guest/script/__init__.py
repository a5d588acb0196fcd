"""What runs inside the user's own script, for `rehearse` and for the `attach` prefix.

`site/sitecustomize.py` is the way in. Until the script imports Paddle, nothing here imports Paddle, numpy,
protobuf or zlib: the order of those imports can decide whether the script works.
"""
