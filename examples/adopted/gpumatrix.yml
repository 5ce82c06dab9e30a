release: https://github.com/OWNER/gpumatrix/releases/download/v0.1.0
rows: [{ allocator: pool }, { allocator: managed }]
