# One tile to build with until `--mode=tune` replaces this file; see README.md.
kernels:
  - operation: gemm
    arch: sm_90a
    types: {a: bf16, b: bf16, d: bf16, accum: f32}
    layouts: {a: row, b: column, d: row}
    tile: 128x128x64
    stages: 4
