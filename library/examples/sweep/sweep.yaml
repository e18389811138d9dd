# 144 candidates for bf16 activations times weights that are stored [n, k].
kernels:
  - operation: gemm
    arch: sm_90a
    types: {a: bf16, b: bf16, d: bf16, accum: f32}
    layouts: {a: row, b: column, d: row}
    tile: {m: [64, 128, 256], n: [64, 128, 192, 256], k: [64, 128]}
    stages: [3, 4, 5]
    cluster: [1x1, 2x1]
