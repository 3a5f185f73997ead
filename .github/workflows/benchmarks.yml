# The table goes to the job's summary.
name: Benchmarks

on:
  pull_request:
    paths: ["refrl/**", "sota-implementations/**/*.py", "benchmarks/**"]

permissions:
  contents: read

jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make .venv/all
      - run: .venv/bin/python scripts/compare_commits.py "$BASE" HEAD -k "not report and not tables" >> "$GITHUB_STEP_SUMMARY"
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
