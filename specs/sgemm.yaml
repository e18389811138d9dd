# f32 products with no loss: on the CUDA cores, or on the tensor cores as f64 or as bf16 limbs.
anchors:
  sgemm: &sgemm
    operation: gemm
    arch: sm_90a
    family: simt
    types: {a: f32}
    layouts: {a: [row, column], b: [row, column], d: row}
  widened: &widened {<<: *sgemm, family: mma, warps: 2x4, stages: 4}
  limbs: &limbs {<<: *sgemm, family: wgmma, types: {a: bf16x6}, layouts: {a: row, b: column, d: row}}

kernels:
  # With both operands along m and n, a deeper tile would spill.
  - {<<: *widened, layouts: [{a: row, b: [row, column], d: row}, {a: column, b: column, d: row}], tile: 128x128x32}
  - {<<: *widened, layouts: {a: column, b: row, d: row}, tile: 128x128x16}
  - {<<: *widened, tile: 64x128x32}
  # Each thread holds 8 x 16 accumulators, which takes the fewest loads for each FFMA.
  - {<<: *sgemm, tile: 128x128x16, warps: 2x2x2, stages: 4}
  - {<<: *sgemm, layouts: {a: row, b: [row, column], d: row}, tile: 64x128x32, warps: 1x2x4, stages: 4}
  # Two blocks a multiprocessor, so that one's stores hide behind the other's FFMAs. The tile is too
  # shallow for operands with k contiguous.
  - {<<: *sgemm, layouts: {a: column, b: row, d: row}, tile: 128x128x8, warps: 2x2, stages: 4}
  # Small and skinny problems.
  - {<<: *sgemm, tile: 32x64x16, warps: 1x4, stages: 4}
  # Every other GPU from 8.0 on.
  - {<<: *sgemm, arch: sm_80, tile: 128x128x8, warps: 2x2, stages: 4}
  # With `Precision::Bf16x6`. These read copies of the operands, and so serve every layout.
  - {<<: *limbs, tile: 192x128x32, cluster: 1x2}
  - {<<: *limbs, tile: 128x128x64, cluster: 2x1}
