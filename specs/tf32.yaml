# f32 products rounded to tf32, on Hopper. The tensor cores read them only with k contiguous, so a
# column-major A passes through registers, and a row-major B is transposed first.
anchors:
  tf32: &tf32
    operation: gemm
    arch: sm_90a
    types: {a: tf32, b: tf32, d: f32, accum: f32}
    layouts: {a: row, b: column, d: row}

kernels:
  - {<<: *tf32, tile: [128x256x32, 128x192x32], cluster: 2x1}
  - {<<: *tf32, tile: 128x128x32, cluster: 1x2, schedule: pingpong}
  - {<<: *tf32, tile: 128x64x32, cluster: 1x2}
  - {<<: *tf32, tile: [64x64x32, 64x32x64], cluster: 1x1x2}
  - {<<: *tf32, tile: 64x32x32, stages: 4}
  - {<<: *tf32, layouts: {a: column, b: column, d: [row, column]}, tile: 128x256x32, cluster: 2x1}
