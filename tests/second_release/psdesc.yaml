# yaml-language-server: $schema=.psdesc/project.schema.json
# `psdesc check` generates, validates, diffs and smoke-trains every job. Paths are relative to this file.
format_version: 1

jobs:
  # `psdesc accept` stores this job's descriptors in baselines/main. Commit them.
  main:
    program: ../corpus/faults/_bases/async/program
    strategy: async.yaml
    servers: 2
    trainers: 2
    # data: sample.txt                # MultiSlot text to validate and to smoke-train on
    # ignore: [initializer-lost]      # RULE or RULE:TABLE; see `psdesc explain RULE`
  resharded:
    program: ../corpus/faults/_bases/async/program
    strategy: resharded.yaml
    servers: 1
    trainers: 2
