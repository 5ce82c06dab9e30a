name: gpumatrix bot
on:
  issue_comment:
    types: [created]

permissions: {}

env:
  # What pip installs where gpumatrix is not on PATH: a pinned release, a wheel or a git URL.
  GPUMATRIX_PACKAGE: ${{ vars.GPUMATRIX_PACKAGE }}

jobs:
  answer:
    if: github.event.issue.pull_request && startsWith(github.event.comment.body, '/gpumatrix')
    runs-on: ubuntu-latest
    permissions:
      actions: write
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
        run: gpumatrix bot
