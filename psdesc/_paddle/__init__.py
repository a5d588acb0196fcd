"""The user's Paddle interpreter: `interpreter` starts it, `guest` runs in it, and `logs` reads its output."""
