"""Program, strategy and cluster to the settings of each table."""
