# A fork's token cannot comment. This runs afterwards, from the default branch, and takes the fork's matrix as data.
name: gpumatrix for forks
on: # zizmor: ignore[dangerous-triggers] It runs none of the fork's code.
  workflow_run:
    workflows: [gpumatrix]
    types: [completed]

permissions: {}

concurrency:
  group: gpumatrix-forks-${{ github.event.workflow_run.head_sha }}

env:
  # What pip installs where gpumatrix is not on PATH: a pinned release, a wheel or a git URL.
  GPUMATRIX_PACKAGE: ${{ vars.GPUMATRIX_PACKAGE }}

jobs:
  publish:
    if: github.event.workflow_run.head_repository.full_name != github.repository
    runs-on: ubuntu-latest
    permissions:
      actions: read
      checks: write
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Install gpumatrix
        run: command -v gpumatrix || python -m pip install "${GPUMATRIX_PACKAGE:?set this repository variable}"
      - env:
          GITHUB_TOKEN: ${{ github.token }}
        run: gpumatrix publish --tier pull-request
