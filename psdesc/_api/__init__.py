"""The library calls. Each command is a thin shell over one of them."""
