# Fails a pull request that makes your solver slower or wrong, and writes the comparison to the
# job's summary. Copy this file to .github/workflows/, and set the solver and the installation.
name: Performance gate

on: pull_request

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      # This checks out the pull request merged into its target branch, which is then HEAD^1.
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2
          persist-credentials: false

      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"

      # requirements.txt lists your solver's dependencies, and gdperf as a wheel or a git URL.
      - run: python -m pip install --requirement requirements.txt

      # Any outcome but a pass fails the step. `shell: bash` sets pipefail, so tee hides no failure.
      - name: Compare with the target branch
        shell: bash
        run: |
          gdperf continuous HEAD^1 HEAD --solver my_solver:QR \
            --rows 10000 --features 20,200 --markdown | tee --append "$GITHUB_STEP_SUMMARY"
