name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        # A wheel needs the glibc that it was built on, and this is JetPack 6's.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
        cuda: [12, 13]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.10"
      - if: matrix.cuda == 12
        uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-root-path: ${{ runner.temp }}/mamba
          environment-name: cuda12
          create-args: --channel conda-forge cuda-nvcc-impl=12.6
          init-shell: none
      - if: matrix.cuda == 12
        run: echo "CUDACXX=$RUNNER_TEMP/mamba/envs/cuda12/bin/nvcc" >> "$GITHUB_ENV"
      - run: make wheel
      - name: Try it outside the checkout
        working-directory: ${{ runner.temp }}
        run: |
          python -m pip install "$GITHUB_WORKSPACE"/dist/*/*.whl
          python "$GITHUB_WORKSPACE/samples/four_ops.py" model.onnx
          trtsurgeon replace model.onnx
          trtsurgeon compare
          python -c "import ctypes, sys; ctypes.CDLL(sys.argv[1])" "$(trtsurgeon doctor --library-path)"
      - uses: actions/upload-artifact@v4
        with:
          name: cuda${{ matrix.cuda }}-${{ runner.arch }}
          path: dist/*/*.whl
          if-no-files-found: error
