# bf16 products on Hopper.
kernels:
  - operation: gemm
    arch: sm_90a
    types: {a: bf16, b: bf16, d: bf16, accum: f32}
    layouts: {a: [row, column], b: [row, column], d: row}
    tile: 128x128x64
    cluster: 2x1
