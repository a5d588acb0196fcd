"""Running a saved model forward, with no cluster: `evaluate`, and the verification of a migration."""
