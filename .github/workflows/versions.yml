# Weekly too, because the newest stack changes without us.
name: Versions

on:
  pull_request:
    paths: [setup.cfg, "refrl/**"]
  schedule:
    - cron: "0 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  stack:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { stack: lowest, python: "3.11" }
          - { stack: newest, python: "3.12" } # dm_control's labmaze has no wheel for 3.13
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make versions OPTIONS=--stack=${{ matrix.stack }}

  wine:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends wine wine64
      - run: make windows
