"""Fixes that can be followed: what lies behind a failed launch, and what would stop the next one."""
