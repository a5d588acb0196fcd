"""`generate`: strategy to plan to messages, each value with its origin."""
