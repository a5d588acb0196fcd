"""A plan to messages, with the origin of each field."""
