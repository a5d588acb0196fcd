"""Random changes to random jobs, migrated by psdesc and judged by real Paddle."""
