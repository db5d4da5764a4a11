# Tests a C project that uses libfabric on several of Muslin's models, with no RDMA hardware.
# Copy it to .github/workflows/, set the repository variable MUSLIN_GIT to the URL of Muslin's
# source, and put your own build and program in place of `make` and `./app`.
# It passes actionlint, and has never run on GitHub.
name: muslin

on: [push, pull_request]

permissions:
  contents: read

jobs:
  simulate:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        model: [strict, tcp-rxm-2.6, verbs-rxm-1.17, efa-2.6, cxi-2.6]
    env:
      MODEL: ${{ matrix.model }}
      MUSLIN_GIT: ${{ vars.MUSLIN_GIT }}
    steps:
      - uses: actions/checkout@v4

      - name: Install libfabric
        run: sudo apt-get update && sudo apt-get install -y libfabric-dev

      - name: Find Muslin's latest commit
        id: muslin
        run: |
          commit=$(git ls-remote "$MUSLIN_GIT" HEAD)
          echo "commit=${commit%%[[:space:]]*}" >>"$GITHUB_OUTPUT"

      - uses: actions/cache@v4
        id: cache
        with:
          path: ~/.cargo/bin/muslin
          key: muslin-ubuntu-24.04-${{ steps.muslin.outputs.commit }}

      - name: Install Muslin
        if: steps.cache.outputs.cache-hit != 'true'
        env:
          COMMIT: ${{ steps.muslin.outputs.commit }}
        run: cargo install --locked --git "$MUSLIN_GIT" --rev "$COMMIT" muslin-cli

      - name: Build, with -g so that findings name lines
        run: make CFLAGS=-g

      - name: Search 50 seeds
        run: >
          muslin exec --on "sim:$MODEL" --seeds 0..50 --jobs 1 --timeout 2m
          --save bug.toml --trace bug.html --report report.json -- ./app

      # To repeat a failure locally: muslin replay bug.toml -- ./app
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: failure-${{ matrix.model }}
          path: |
            bug.toml
            bug.html
            report.json
