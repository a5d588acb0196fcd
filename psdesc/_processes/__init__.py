"""Starting, watching and stopping the processes of a run. Each plays one role, such as `server 0`.

`events`, `launcher` and `reporter` need only Python 3.8's standard library, since Paddle's Python runs them.
"""
