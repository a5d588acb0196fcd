"""The compiled protos, and their text format with the line of each field."""
