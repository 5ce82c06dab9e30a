release: https://github.com/OWNER/gpumatrix/releases/download/v0.1.0
rows: .github/workflows/ci.yml#test
