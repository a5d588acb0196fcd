"""Starting, watching and stopping a cluster.

`launcher` and `roles` need only the standard library of Python 3.8: any engine's interpreter imports them.
"""
