# Thin, tiny and batched products on Hopper. Memory or start-up limits them, so their tiles are small enough to waste
# little, and a multiprocessor holds many blocks. f32 is multiplied as f64.
anchors:
  any: &any
    operation: gemm
    arch: sm_90a
    family: mma
    layouts: {a: [row, column], b: [row, column], d: row}
  halves: &halves {types: {a: [f16, bf16]}}
  floats: &floats {types: {a: [f32, f64]}}
  # A row-major tall product, and a column-major one with its operands swapped.
  tall: &tall {<<: *any, layouts: {a: row, b: [row, column], d: row}}
  wide: &wide {<<: *any, layouts: {a: [row, column], b: row, d: row}}
  # A matrix by its own transpose, or by a vector.
  gram: &gram {<<: *any, layouts: [{a: column, b: row, d: row}, {a: row, b: column, d: row}]}
  vector: &vector {<<: *any, layouts: {a: [row, column], b: column, d: row}}

kernels:
  # Batches of small products: a warp or two for each.
  - {<<: [*halves, *any], tile: [16x16x16, 32x32x32], warps: 1x1, stages: 2}
  - {<<: [*floats, *any], tile: [16x8x8, 16x16x16], warps: 1x1, stages: 2}
  - {<<: [*floats, *any], tile: 32x32x32, warps: 2x1, stages: 2}

  # A long side and a short k. The small operand stays in the stages.
  - {<<: [*halves, *tall], tile: 64x8x16, warps: 1x1, stages: 2}
  - {<<: [*halves, *tall], tile: 64x32x32, warps: 2x1, stages: 2}
  - {<<: [*halves, *wide], tile: 16x64x16, warps: 1x1, stages: 2}
  - {<<: [*halves, *wide], tile: 16x128x32, warps: 1x4, stages: 5}
  - {<<: [*floats, *tall], tile: [32x8x8, 32x16x16], warps: 1x1, stages: 2}
  - {<<: [*floats, *wide], tile: 16x64x16, warps: 1x2, stages: 2}
  - {<<: [*floats, *any], tile: 64x64x16, warps: 2x2, stages: 5}

  # A large D and a k of a few.
  - {<<: [*halves, *wide], family: wgmma, tile: 64x128x16, stages: 4}
  - {<<: [*floats, *wide], tile: 32x64x8, warps: 1x4, stages: 2}

  # A small D and a long k, which warps and then blocks share.
  - {<<: [*halves, *gram], tile: [16x16x256, 32x32x128], warps: 1x1x4, stages: 4}
  - {<<: *gram, types: {a: f32}, tile: 16x16x128, warps: 1x1x4, stages: 4}
  - {<<: *gram, types: {a: f64}, tile: 16x16x64, warps: 1x1x4, stages: 4}
  - {<<: *vector, types: {a: f32}, tile: 64x8x64, warps: 4x1, stages: 4}
  - {<<: *vector, types: {a: f64}, tile: 64x8x32, warps: 4x1, stages: 4}

  # Sides of some hundreds, in tiles that reach every multiprocessor.
  - {<<: [*floats, *any], tile: 32x16x64, warps: 1x1x4, stages: 4}
  - {<<: *any, types: {a: f32}, tile: 32x32x64, warps: 1x1x4, stages: 4}
  - {<<: *any, types: {a: f64}, tile: 32x32x32, warps: 1x1x4, stages: 4}
  - {<<: *tall, types: {a: f32}, tile: 32x64x64, warps: 1x2x4, stages: 4}
  - {<<: *tall, types: {a: f64}, tile: 32x64x32, warps: 1x2x4, stages: 4}
