"""psdesc side by side with real Paddle. docs/performance.md has the method and the figures."""
