# Set the repository variable GPU_RUNNER to true once a runner with these labels is registered.
# Without it the job is skipped, and does not wait for ever. Forks' code never reaches the runner.
name: GPU

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    if: >-
      vars.GPU_RUNNER == 'true' &&
      (github.event_name != 'pull_request' ||
      github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make gpu-check
