# Checks every job of psdesc.yaml, and says what a pull request does to existing checkpoints.
name: psdesc

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          # `--against` reads the baselines of the base branch.
          fetch-depth: 0
          persist-credentials: false

      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      # psdesc is not on PyPI, so never install it by its bare name. Set the repository variable
      # PSDESC_REQUIREMENT (Settings > Secrets and variables > Actions) to a source that you control:
      #   psdesc[smoke] @ git+https://github.com/YOUR_ORG/psdesc@COMMIT
      #   ./vendor/psdesc-0.2.0-py3-none-any.whl[smoke]
      - name: Install psdesc
        env:
          PSDESC_REQUIREMENT: ${{ vars.PSDESC_REQUIREMENT }}
        run: |
          if [ -z "$PSDESC_REQUIREMENT" ]; then
            echo "::error::Set the repository variable PSDESC_REQUIREMENT to your copy of psdesc."
            exit 1
          fi
          python -m pip install "$PSDESC_REQUIREMENT"

      # No secret is needed: baselines hold no password.
      - name: Generate, validate, diff and smoke-train
        run: psdesc check --format github

      # The baselines may have been accepted in this very pull request, so compare with the base branch.
      # This step informs the reviewer; only exit code 2 ("could not run") fails it.
      - name: Summarise the changes
        if: ${{ !cancelled() && github.event_name == 'pull_request' }}
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: |
          psdesc diff --against "$BASE" --fail-on checkpoint --format markdown \
            >> "$GITHUB_STEP_SUMMARY" || [ $? -eq 1 ]
