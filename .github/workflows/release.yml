name: release
on:
  push:
    tags: ["v*"]

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          # glibc 2.17 is older than that of any Jetson.
          - { platform: linux-x86_64, runner: ubuntu-latest, options: --zig --compatibility manylinux2014 }
          - { platform: linux-aarch64, runner: ubuntu-24.04-arm, options: --zig --compatibility manylinux2014 }
          - { platform: windows-x86_64, runner: windows-latest, options: "" }
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
    steps:
      # `init` has its copy of the action through links.
      - run: git config --global core.symlinks true
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: The tag is the version
        run: grep --quiet --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Build
        env:
          PLATFORM: ${{ matrix.platform }}
          OPTIONS: ${{ matrix.options }}
          RUSTUP_TOOLCHAIN: "1.95"
        run: |
          rustup toolchain install --profile minimal --no-self-update "$RUSTUP_TOOLCHAIN"
          read -ra options <<<"$OPTIONS"
          scripts/package "$PLATFORM" dist --release "${options[@]}"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ matrix.platform }}
          # One SHA256SUMS for all platforms is written below.
          path: |
            dist
            !dist/SHA256SUMS

  release:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sums=$(sha256sum -- *)
          echo "$sums" >SHA256SUMS
          pin=$(sha256sum SHA256SUMS | cut -d ' ' -f 1)
          release="$GITHUB_SERVER_URL/$GH_REPO/releases/download/$GITHUB_REF_NAME#sha256=$pin"
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes "See CHANGELOG.md. For gpumatrix.yml: \`release: $release\`" -- *
