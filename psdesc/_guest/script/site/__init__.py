"""This folder goes on the script's PYTHONPATH, so it holds nothing else that could shadow a module."""
