# Six machines that are only declared, so that the demo needs no GPU.
rows:
  - { id: h100, facts: facts/h100.json, launch: local }
  - { id: t4-pair, facts: facts/t4-pair.json, launch: local }
  - { id: titan-wddm, facts: facts/titan-wddm.json, launch: local }
  - { id: a100-tcc, facts: facts/a100-tcc.json, launch: local }
  - { id: gh200, facts: facts/gh200.json, launch: local }
  - { id: jetson, facts: facts/jetson.json, launch: local }

suites:
  demo: { command: [python, -m, pytest, -q, tests] }

rules:
  - tests: "*::test_tensor_map"
    requires: gpu.tma
  - tests: "*::test_peer_copy"
    requires: gpu.count >= 2 and gpu.p2p
  - tests: "*::test_memory_pool"
    requires: gpu.mempool
  - marker: ipc
    requires: gpu.ipc.memory
  - tests: "*::test_grow_mapping"
    xfail: os == "windows"
    message: CUDA_ERROR_UNKNOWN
    reason: growing a mapping fails on Windows
    strict: false
