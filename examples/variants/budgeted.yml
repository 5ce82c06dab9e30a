# For the project in ../adopted, with `budget: {pull-request: 25%}` in its config.
name: budgeted
on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  plan:
    runs-on: ubuntu-latest
    permissions: { actions: read, contents: read, pull-requests: read }
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: OWNER/gpumatrix@v0.1.0
        with:
          args: plan --tier pull-request

  test:
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        allocator: [pool, managed]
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
    needs: [plan, test]
    if: always()
    runs-on: ubuntu-latest
    permissions: { actions: read, checks: write, contents: read, pull-requests: write }
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: OWNER/gpumatrix@v0.1.0
        with:
          args: gate --tier pull-request
          jobs: ${{ join(needs.*.result) }}
