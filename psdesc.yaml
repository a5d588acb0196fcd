# yaml-language-server: $schema=templates/schemas/project.schema.json
format_version: 1

defaults:
  servers: 2
  trainers: 2

jobs:
  criteo_async:
    program: examples/criteo_dnn
    strategy: examples/criteo_dnn/async.yaml
  criteo_geo:
    program: examples/criteo_dnn/geo
    strategy: examples/criteo_dnn/geo.yaml
  downpour_use_cvm:
    program: examples/downpour_cvm
    strategy: examples/downpour_cvm/strategy.yaml
  downpour_without_cvm:
    program: examples/downpour_plain
    strategy: examples/downpour_plain/strategy.yaml
  downpour_opt:
    program: examples/downpour_plain
    strategy: examples/downpour_plain/opt.yaml
  torch_deepfm:
    program: examples/torch_deepfm/model.py:build
    strategy: examples/torch_deepfm/strategy.yaml
