"""What runs in Paddle's interpreter.

That may be Python 3.8 with nothing but Paddle, numpy and protobuf. So of psdesc, these modules import only
each other and `processes.launcher` and `processes.roles`.
"""
