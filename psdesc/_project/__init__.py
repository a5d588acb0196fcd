"""The project file and its jobs."""
