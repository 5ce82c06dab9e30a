x-base: &base { GPU_COUNT: 2 }
rows:
  axes: { GPU: [l4, h100], PY_VER: [3.10, 3.14t] }
  exclude: [{ GPU: l4, PY_VER: 3.14t }]
  include:
    - { <<: *base, id: a, tiers: [nightly], expect: wsl, launch: { ssh: ci@a }, env: { A: b } }
    - { id: b, required: false, launch: { slurm: { time: 2h } }, suites: core, deadline: 1h }
  runs_on: gpu-{GPU}
  optional: row.PY_VER >= 3.14
suites: { core: { command: pytest "a b", cwd: src, harness: pytest } }
custom: { nvcc: [nvcc, -V] }
rules:
  - { tests: "*::test_a[1*]", xfail: os == "windows", message: ^E, fails: [crash], strict: no }
  - tests: [tests/test_b.py, tests.test_c]
    requires: >
      gpu.tma and custom.nvcc
    expires: 2027-03-31
  - { marker: slow, suite: core, flaky: true, retries: 3, timeout: 90s, skip: gpu.cc < 8 }
challenge: [{ reason: ARM }]
sweep: { agents: { linux-aarch64: agent }, parallel: 4 }
history: s3://bucket/prefix
