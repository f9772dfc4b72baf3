# Checked with actionlint. The macOS and Windows jobs have not been run yet.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  lint:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make lint

  test:
    name: ${{ matrix.os }}, ${{ matrix.adapter }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, adapter: vulkan, python: "3.11" }
          - { os: ubuntu-latest, adapter: opengl, python: "3.13" }
          - { os: macos-latest, adapter: metal, python: "3.13" }
          - { os: windows-latest, adapter: dx12, python: "3.13" }
    env:
      GPUACT_ADAPTER: ${{ matrix.adapter }}
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install a software adapter
        if: runner.os == 'Linux'
        run: sudo tools/with_driver.sh ${{ matrix.adapter }}
      - run: python -m pip install -e ".[test]"
      - run: gpuact devices
      - run: gpuact check
      - run: python -m pytest
