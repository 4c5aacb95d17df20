---
name: Molecule on kind

"on":
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  default:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
          cache-dependency-path: requirements-dev.txt
      - name: Drain a node while requests flow
        run: make molecule SCENARIO=default
        env:
          LAB_PROVIDER: kind
