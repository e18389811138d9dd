# e4m3 products on Hopper.
kernels:
  - operation: gemm
    arch: sm_90a
    types: {a: e4m3, b: e4m3, d: bf16, accum: f32}
    layouts: {a: row, b: column, d: row}
    tile: 128x128x128
