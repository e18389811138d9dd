# Rank updates, and triangular and symmetric products, on Hopper. Each kernel takes every mode and layout,
# repacking the operands that it cannot read as they lie.
anchors:
  # A rank update's tile, times its cluster, is square.
  update: &update
    operation: [rank_k, rank_2k]
    arch: sm_90a
    layouts: [{a: row, b: column, d: row}, {a: column, b: row, d: row}]
  # The special operand is repacked anyway, so these serve a general one on either side of it.
  product: &product
    operation: [trmm, symm]
    arch: sm_90a
    layouts: {a: [row, column], b: row, d: row}
  f32: &f32 {family: simt, types: {a: f32}}
  f64: &f64 {family: mma, types: {a: f64}}
  tf32: &tf32
    types: {a: tf32, b: tf32, d: f32, accum: f32}
    layouts: {a: row, b: column, d: row}
  bf16x6: &bf16x6 {<<: *tf32, types: {a: bf16x6}}

kernels:
  - {<<: [*f32, *update], tile: 128x128x16, warps: 2x2x2, stages: 4}
  - {<<: [*f32, *update], tile: 96x96x16, warps: 1x2x4, stages: 4}
  - {<<: [*f32, *update], tile: 64x64x16, warps: 1x2x2, stages: 4}
  - {<<: [*f32, *product], tile: 128x128x16, warps: 2x2x2, stages: 4}
  - {<<: [*f32, *product], operation: symm, tile: 64x64x32, warps: 1x2x4, stages: 4}
  # trmm evens out its clusters' loads, so it is fastest with one to a multiprocessor. The deep pipeline sees to that.
  - {<<: [*f32, *product], operation: trmm, tile: 64x64x32, warps: 1x2x4, stages: 8}

  - {<<: [*f64, *update], tile: 128x128x16, warps: 2x4, stages: 4}
  - {<<: [*f64, *update], tile: 96x96x16, warps: 2x2x2, stages: 5}
  - {<<: [*f64, *update], tile: 64x64x16, warps: 2x2, stages: 4}
  - {<<: [*f64, *product], tile: 128x128x16, warps: 2x4, stages: 4}
  - {<<: [*f64, *product], operation: symm, tile: 64x128x32, warps: 2x4, stages: 3}
  - {<<: [*f64, *product], tile: 64x64x32, warps: 2x2x2, stages: 4}

  - {<<: [*tf32, *update], tile: 128x256x32, cluster: 2x1}
  - {<<: [*tf32, *update], tile: [128x128x32, 64x64x32]}
  - {<<: [*tf32, *product], tile: 128x256x32, cluster: 2x1}
  - {<<: [*tf32, *product], tile: 128x128x32, cluster: 1x2, schedule: pingpong}
  - {<<: [*tf32, *product], tile: 128x64x32, cluster: 1x2}
  - {<<: [*tf32, *product], operation: trmm, tile: 64x64x32, schedule: pingpong}
  - {<<: [*tf32, *product], layouts: {a: column, b: column, d: column}, tile: 128x256x32, cluster: 2x1}

  - {<<: [*bf16x6, *update], tile: 128x128x32}
  - {<<: [*bf16x6, *product], tile: 128x128x32, cluster: 2x1}
