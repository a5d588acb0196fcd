"""Starting, watching and stopping a cluster. Standard library only: any engine's interpreter imports it."""
