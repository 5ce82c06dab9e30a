rows:
  - id: linux-gpu
    runs_on: [self-hosted, linux]
    expect: gpu.count >= 1
  # - id: windows-wddm
  #   runs_on: [self-hosted, windows]
  #   tiers: [nightly]
  #   expect: gpu.driver_model == "wddm"

suites:
  tests: { command: [python, -m, pytest] }

# Rules are optional: the suite's own skips and xfails work as they are.
rules:
  # - tests: tests/test_tensor_map.py
  #   requires: gpu.tma
  # - tests: "*::test_grow_mapping"
  #   xfail: os == "windows" and driver.cuda >= 13.0
  #   message: CUDA_ERROR_UNKNOWN
