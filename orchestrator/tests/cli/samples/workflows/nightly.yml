name: gpumatrix nightly
on:
  schedule:
    - cron: 17 2 * * *
  workflow_dispatch:

permissions: {}

# The next night ends any job that is still waiting for its runner.
concurrency:
  group: gpumatrix-nightly
  cancel-in-progress: true

env:
  # What pip installs where gpumatrix is not on PATH: a pinned release, a wheel or a git URL.
  GPUMATRIX_PACKAGE: ${{ vars.GPUMATRIX_PACKAGE }}

defaults:
  run:
    shell: bash

jobs:
  plan:
    runs-on: ubuntu-latest
    permissions:
      contents: read
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
      count: ${{ steps.plan.outputs.count }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Install gpumatrix
        run: command -v gpumatrix || python -m pip install "${GPUMATRIX_PACKAGE:?set this repository variable}"
      - id: plan
        run: gpumatrix plan --tier nightly --format github

  test:
    name: test ${{ matrix.id }}
    needs: plan
    # GitHub refuses an empty matrix.
    if: needs.plan.outputs.count != '0'
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: ${{ matrix.runs_on }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Install gpumatrix
        run: command -v gpumatrix || python -m pip install "${GPUMATRIX_PACKAGE:?set this repository variable}"
      # Build and install your project here.
      - name: Test
        env:
          GPUMATRIX_ROW: ${{ toJSON(matrix) }}
        # With `exec`, a cancellation reaches the agent, which then closes its report.
        run: exec gpumatrix run --challenge-skips
      - if: always()
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: gpumatrix-report-${{ matrix.id }}-${{ github.run_attempt }}
          path: gpumatrix-reports

  report:
    # It does not need `test`: an offline runner would hold the report up for a day.
    needs: plan
    if: always()
    runs-on: ubuntu-latest
    permissions:
      actions: read
      contents: read
      checks: write
      issues: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Install gpumatrix
        run: command -v gpumatrix || python -m pip install "${GPUMATRIX_PACKAGE:?set this repository variable}"
      - env:
          GITHUB_TOKEN: ${{ github.token }}
        run: gpumatrix wait --tier nightly --deadline 4h
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: gpumatrix-report-*
          path: reports
      - name: Merge
        if: always()
        run: gpumatrix merge reports --tier nightly -o matrix.gmx
      - if: always()
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: gpumatrix-nightly
          path: matrix.gmx
          overwrite: true
      - name: Publish
        if: always()
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: gpumatrix publish matrix.gmx --issue --name gpumatrix-nightly --artifact gpumatrix-nightly
