# More tiles for Hopper, each faster on some problems than those of the basic sets, and
# integer products with scaled results.
anchors:
  any: &any
    operation: gemm
    arch: sm_90a
    types: {a: [f16, bf16]}
    layouts: {a: [row, column], b: [row, column], d: row}
  linear: &linear
    <<: *any
    layouts: {a: row, b: column, d: row}
  # A linear layer with its operands swapped: the weights take the tile's rows, and the activations its columns.
  swapped: &swapped
    <<: *any
    layouts: {a: row, b: column, d: column}
  linear_bf16: &linear_bf16 {<<: *linear, types: {a: bf16}}
  swapped_bf16: &swapped_bf16 {<<: *swapped, types: {a: bf16}}
  others: &others
    <<: *any
    layouts: [{a: row, b: row, d: row}, {a: column, b: [row, column], d: row}]
  column_a: &column_a
    <<: *any
    layouts: {a: column, b: [row, column], d: row}
  scaled: &scaled
    <<: *linear
    types: {a: s8, b: s8, d: [bf16, f16, f32, s8]}
  # For thin, tiny and batched products. A tall product that is column-major is `wide` once its operands are swapped.
  thin: &thin {<<: *any, family: mma}
  alike: &alike {<<: *thin, layouts: {a: row, b: row, d: row}}
  tall: &tall {<<: *thin, layouts: {a: row, b: [row, column], d: row}}
  wide: &wide {<<: *thin, layouts: {a: [row, column], b: row, d: row}}
  outer: &outer {<<: *thin, layouts: {a: column, b: row, d: row}}
  gram: &gram {<<: *thin, layouts: [{a: column, b: row, d: row}, {a: row, b: column, d: row}]}

kernels:
  # Widths that fill the last wave. A 1x2 cluster serves an odd number of tile rows.
  - {<<: *linear, tile: 128x96x64, cluster: 1x2}
  - {<<: *any, tile: [128x160x64, 128x96x64], cluster: 2x1}
  - {<<: *linear, tile: 256x160x64, cluster: 1x2}
  - {<<: *linear, tile: 128x176x64, cluster: 2x1, schedule: pingpong}
  - {<<: *linear, tile: 128x144x64}
  - {<<: *swapped, tile: 128x168x64, cluster: 1x2}
  - {<<: *linear, tile: 128x80x64, cluster: 1x4}
  # A narrow tile is quick to load only where k is contiguous, so with a row-major B it goes on A's side.
  - {<<: *any, layouts: {a: column, b: column, d: column}, tile: [128x192x64, 128x96x64], cluster: 2x1}
  - {<<: *others, tile: [128x224x64, 128x192x64, 192x192x64, 128x128x64, 64x96x64], cluster: 2x1}
  - {<<: *linear, types: {a: f16}, tile: [128x224x64, 192x192x64], cluster: 2x1}
  - {<<: *linear, types: {a: f16}, tile: 128x128x64, cluster: 1x2, schedule: pingpong}
  - {<<: *any, types: {a: [f16, bf16], d: f32}, tile: 128x256x64, cluster: 2x1}

  # Some hundreds of rows. Their few tiles have to fill one or two waves, and a cluster should span them all, so that
  # the weights are read once.
  - {<<: *linear, tile: [128x80x64, 128x112x64, 128x208x64, 192x112x64, 192x128x64], cluster: 2x1}
  - {<<: *linear, tile: [192x96x64, 192x128x64, 192x160x64], cluster: 1x2}
  - {<<: *linear, tile: 128x160x64, cluster: 1x2, schedule: pingpong}
  - {<<: *linear, tile: 128x96x64, cluster: 2x1x2}
  - {<<: *swapped, tile: [128x80x64, 128x96x64, 128x144x64, 128x160x64, 128x200x64, 192x72x64], cluster: 1x2}
  - {<<: *swapped, tile: [128x176x64, 192x160x64, 256x144x64], cluster: 2x1}
  - {<<: *linear, tile: 192x144x64, cluster: 2x1}
  - {<<: *swapped, tile: 192x176x64, cluster: 1x2}
  - {<<: *linear, tile: [64x96x64, 64x160x64], cluster: 2x1x2}
  - {<<: *linear_bf16, tile: 192x176x64, cluster: 1x2}
  - {<<: *swapped_bf16, tile: 256x176x64, cluster: 1x2}

  # Lone blocks can fill a wave with any number of tile rows.
  - {<<: *linear, tile: [128x128x64, 128x256x64, 192x96x64]}
  - {<<: *linear, tile: [128x160x64, 128x176x64], schedule: pingpong}
  - {<<: *swapped, tile: 128x208x64}

  # Lines that are not aligned to 128 bytes cost twice the requests, so more blocks share each.
  - {<<: *linear, tile: {m: 64, n: [96, 128, 160], k: 64}, cluster: 4x1}
  - {<<: *linear, tile: {m: 128, n: [128, 160, 192], k: 64}, cluster: 2x2}
  - {<<: *swapped, tile: {m: 128, n: [80, 96, 112, 144, 176], k: 64}, cluster: 2x2}
  - {<<: *swapped, tile: 128x80x64, cluster: 1x4}

  # Wide unaligned results, few long tiles, and small or skinny problems.
  - {<<: *linear, tile: 64x256x64, cluster: 2x1, schedule: pingpong}
  - {<<: *linear, tile: 64x128x64, cluster: 2x1x2}
  - {<<: *others, tile: 64x64x64, schedule: pingpong}
  - {<<: *others, tile: 64x32x128, cluster: 1x1x4, stages: 4}
  - {<<: *any, layouts: {a: [row, column], b: column, d: column}, tile: 64x32x128, cluster: 1x1x2, stages: 4}
  - {<<: *swapped, tile: 64x8x128, cluster: 1x1x4, stages: 5}

  # The other layouts of tiles that the basic sets have for a linear layer, and f16's share of bf16's tiles.
  - {<<: *others, tile: 128x128x64, cluster: 2x1, schedule: pingpong}
  - {<<: *others, tile: 128x64x64, cluster: 1x2}
  - {<<: *others, tile: [128x64x64, 64x32x128], cluster: 1x1x2}
  - {<<: *others, tile: 64x32x64, stages: 4}
  - <<: *any
    types: {a: [f16, bf16], d: f32}
    layouts: [{a: row, b: row, d: row}, {a: column, b: column, d: row}]
    tile: 128x128x64
    schedule: pingpong
  - {<<: *linear, types: {a: f16}, tile: 128x128x64, cluster: 1x2}
  - {<<: *linear, types: {a: f16}, tile: 128x64x64, cluster: 1x4}
  - {<<: *linear, types: {a: f16}, tile: [64x96x64, 64x64x128], cluster: 2x1}
  - {<<: *linear, types: {a: f16}, tile: 128x96x64, cluster: 1x1x2}

  # sgemm and dgemm of middling size with a column-major A.
  - {<<: *column_a, types: {a: f32}, tile: 64x128x32, warps: 1x2x4, stages: 4}
  - {<<: *column_a, types: {a: f64}, tile: 64x128x32, warps: 2x4, stages: 3}

  # dgemm with a short k.
  - {<<: *any, types: {a: f64}, layouts: {a: row, b: row, d: row}, tile: [96x64x16, 128x64x16], warps: 2x2, stages: 3}

  # The fastest sgemm on large problems.
  - {<<: *any, types: {a: f32}, tile: 128x256x8, warps: 2x4, stages: 4}

  - {<<: *any, family: wmma, types: {a: bf16}, tile: 128x128x32, warps: 2x2, stages: 4}

  - {<<: *scaled, tile: 128x128x128, cluster: 1x2, schedule: pingpong}
  - {<<: *scaled, tile: 64x64x128, cluster: 1x1x2}

  # Batches of small products.
  - {<<: *thin, tile: 16x16x16, warps: 1x1, stages: 2}
  - {<<: *tall, tile: 16x8x16, warps: 1x1, stages: 3}
  - {<<: *thin, types: {a: [f32, f64]}, tile: 16x8x8, warps: 1x1, stages: 2}
  - {<<: *alike, types: {a: [f32, f64]}, tile: 16x16x16, warps: 1x1, stages: 4}
  - {<<: *alike, types: {a: [f32, f64]}, tile: 48x48x16, warps: 3x1, stages: 4}

  # A long side and a short k.
  - {<<: *alike, tile: 128x8x16, warps: 1x1, stages: 3}
  - {<<: *tall, tile: 128x32x32, warps: 4x1, stages: 3}
  - {<<: *wide, tile: 16x64x16, warps: 1x1, stages: 2}
  - {<<: *wide, tile: 16x128x16, warps: 1x2, stages: 3}
  - {<<: *tall, types: {a: f32}, tile: 64x16x16, warps: 2x1, stages: 3}
  - {<<: *alike, types: {a: f32}, tile: 32x32x16, warps: 1x1, stages: 3}
  - {<<: *alike, types: {a: f32}, tile: 64x32x32, warps: 4x1, stages: 3}
  - {<<: *tall, types: {a: f64}, tile: 128x16x16, warps: 4x1, stages: 3}
  - {<<: *wide, types: {a: f32}, tile: 16x64x16, warps: 1x2, stages: 2}
  - {<<: *wide, types: {a: f64}, tile: 16x64x8, warps: 1x4, stages: 2}
  - {<<: *thin, types: {a: [f32, f64]}, tile: 64x64x16, warps: 2x2, stages: 5}

  # A large D and a k of a few.
  - {<<: *wide, family: wgmma, tile: 64x128x32, schedule: pingpong, stages: 4}

  # A small D and a long k.
  - {<<: *outer, tile: 16x8x512, warps: 1x1x4, stages: 4}
  - {<<: *gram, tile: 32x32x256, warps: 1x1x8, stages: 3}
  - {<<: *gram, types: {a: [f32, f64]}, tile: 64x64x32, warps: 2x2x2, stages: 4}

  # Sides of some hundreds, in tiles that reach every multiprocessor.
  - {<<: *alike, types: {a: [f32, f64]}, tile: 16x8x128, warps: 1x1x4, stages: 3}
  - {<<: *thin, types: {a: [f32, f64]}, tile: 32x16x64, warps: 1x1x4, stages: 4}
  - {<<: *thin, types: {a: [f32, f64]}, tile: 32x32x64, warps: 2x1x4, stages: 4}
  - {<<: *tall, types: {a: f32}, tile: 32x64x64, warps: 1x2x4, stages: 4}
  - {<<: *tall, types: {a: f64}, tile: 32x64x32, warps: 1x2x4, stages: 4}
