"""PaddleRec's trainer scripts: what each needs of a config and a model, and what it passes on."""
