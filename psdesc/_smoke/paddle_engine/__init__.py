"""The smoke run on real Paddle. `guest` runs in Paddle's interpreter; the rest prepares and watches it."""
