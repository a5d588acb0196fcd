format_version: 1
jobs:
  main:
    command: python train.py
    strategy: config.yaml
