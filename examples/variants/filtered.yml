# For the project in ../adopted. A pull request runs only the rows that the job `pick` keeps.
name: filtered
on: pull_request

permissions:
  contents: read

jobs:
  pick:
    runs-on: ubuntu-latest
    outputs:
      rows: ${{ steps.pick.outputs.rows }}
    steps:
      - id: pick
        env:
          ROWS: ${{ github.event.pull_request.draft && '[]' || '[{"allocator":"pool"}]' }}
        run: echo "rows=$ROWS" >>"$GITHUB_OUTPUT"

  test:
    needs: pick
    if: needs.pick.outputs.rows != '[]'
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.pick.outputs.rows) }}
    runs-on: [self-hosted, gpu]
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: OWNER/gpumatrix@v0.1.0
      - run: gpumatrix run -- python -m pytest tests
        env:
          ALLOCATOR: ${{ matrix.allocator }}

  gate:
    needs: [pick, test]
    if: always()
    runs-on: ubuntu-latest
    permissions: { actions: read, checks: write, contents: read, pull-requests: write }
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: OWNER/gpumatrix@v0.1.0
        with:
          args: gate
          jobs: ${{ join(needs.*.result) }}
          rows: ${{ needs.pick.outputs.rows }}
