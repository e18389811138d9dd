# f16 products on Hopper.
kernels:
  - operation: gemm
    arch: sm_90a
    types: {a: f16, b: f16, d: f16, accum: f32}
    layouts: {a: [row, column], b: [row, column], d: row}
    tile: 128x128x64
    cluster: 2x1
