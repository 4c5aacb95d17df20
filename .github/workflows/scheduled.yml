---
name: Slow tests, soak and version matrix

"on":
  schedule:
    - cron: "17 3 * * 0"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: scheduled

jobs:
  test:
    name: ${{ matrix.name }}
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: slow tests
            arguments: integration PYTEST_ARGS="-m slow"
          - name: tests that need the machine alone
            arguments: integration LABS=1 PYTEST_ARGS="-m alone"
          # The seed changes with each run, and a repeated attempt keeps it.
          - name: soak
            arguments: soak SOAK_ARGS="--seed ${{ github.run_number }}"
          - name: oldest versions
            arguments: matrix MATRIX_ARGS=oldest
          - name: newest versions
            arguments: matrix MATRIX_ARGS=newest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12" # Both ends of the matrix accept it.
      # The local provider needs root. kind would skip every test that reboots a node or uses SSH.
      - name: Run make
        run: sudo env "PATH=$PATH" make ${{ matrix.arguments }}
