# For the project in ../adopted. Its matrices are the nightly history, and an issue tracks what is wrong.
name: nightly
on:
  schedule:
    - cron: 17 2 * * *

permissions:
  contents: read

jobs:
  test:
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
      - run: |
          cd tests
          gpumatrix run --suite memory -- python -m pytest
        env:
          ALLOCATOR: ${{ matrix.allocator }}

  report:
    needs: test
    if: always()
    runs-on: ubuntu-latest
    permissions: { actions: read, checks: write, contents: read, issues: write }
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: OWNER/gpumatrix@v0.1.0
        with:
          args: gate --tier nightly --issue --name gpumatrix-nightly --artifact gpumatrix-nightly
          jobs: ${{ join(needs.*.result) }}
