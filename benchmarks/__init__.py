"""psdesc side by side with real Paddle. docs/internals/performance.md has the method and the figures."""
