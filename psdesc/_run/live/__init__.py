"""The job of a running fleet script: what Paddle is about to run, and what could replace that."""
