# fp8 with an f32 scale for each block, on Hopper. `scales` are the blocks of the kernel's B; those of its A are 1x128.
anchors:
  # Weights with square blocks.
  squares: &squares
    operation: gemm
    arch: sm_90a
    types: {a: e4m3, d: [bf16, f16]}
    layouts: {a: row, b: column, d: row}
    scales: 128x128
  # The weights are the kernel's A, so the tokens are its columns. These take weights with either blocks.
  swapped: &swapped
    <<: *squares
    layouts: {a: row, b: column, d: column}
    scales: 1x128
  experts: &experts
    <<: *swapped
    operation: grouped_gemm

kernels:
  # A few tokens. Most stages leave room for a second block.
  - {<<: *swapped, tile: 64x8x128, cluster: 1x1x2, stages: 10}
  - {<<: *swapped, tile: 64x8x512, stages: 3}
  - {<<: *swapped, tile: 64x16x256, cluster: [1x1, 1x1x2], stages: 5}

  # Up to a few hundred.
  - {<<: *swapped, tile: 64x64x128, cluster: 1x1x2, stages: 5}
  - {<<: *squares, tile: 64x32x256}
  - {<<: *squares, tile: 128x32x256, cluster: 1x1x2}
  - {<<: *squares, tile: [64x64x256, 128x64x128], cluster: [1x1, 1x1x2]}
  - {<<: *squares, tile: 128x96x128}
  - {<<: *squares, tile: 128x112x128, cluster: 1x1x2}

  # Many. The widths fill the last wave, and those of 128 and 256 can quantise their result.
  - {<<: *squares, tile: {m: 128, n: [128, 144, 192, 224, 256], k: 128}, cluster: 2x1}
  - {<<: *squares, types: {a: e4m3, d: bf16}, tile: 192x128x128, cluster: 1x2}
  - {<<: *squares, scales: 1x128, types: {a: e4m3, d: [bf16, f16, f32]}, tile: 128x128x128, cluster: 2x1}
  - {<<: *swapped, types: {a: e4m3, d: f32}, tile: 64x16x256, cluster: 1x1x2, stages: 5}

  - {<<: *experts, tile: 64x16x512, stages: 3}
  - {<<: *experts, tile: 64x32x512}
  - {<<: *experts, tile: 128x64x128}
  - {<<: *experts, tile: 128x128x128, cluster: 2x1}
