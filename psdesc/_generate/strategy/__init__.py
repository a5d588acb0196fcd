"""The strategy YAML to typed settings, each with its line."""
