"""The project file, and the commands that work through its jobs."""
