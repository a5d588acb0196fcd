# A job depends on its strategy, its model and whatever that imports, so the hooks run on every commit.
- id: psdesc-diff
  name: psdesc diff
  description: Fail when a job's descriptors differ from its baseline.
  entry: psdesc diff
  language: python
  pass_filenames: false
  always_run: true
  stages: [pre-commit, pre-push, manual]
  minimum_pre_commit_version: "3.2.0"
- id: psdesc-validate
  name: psdesc validate
  description: Fail when a job would crash, hang or train wrongly on Paddle.
  entry: psdesc validate
  language: python
  pass_filenames: false
  always_run: true
  stages: [pre-commit, pre-push, manual]
  minimum_pre_commit_version: "3.2.0"
