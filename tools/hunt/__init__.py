"""Random whole jobs: what real Paddle does with each, against what psdesc says. See `make hunt`."""
