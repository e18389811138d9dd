# tf32 products on Hopper.
kernels:
  - operation: gemm
    arch: sm_90a
    types: {a: tf32, b: tf32, d: f32, accum: f32}
    layouts: {a: row, b: column, d: row}
    tile: 128x128x32
