# f16 or bf16 activations by quantised weights. The weights are the kernel's A, so the tokens are its columns.
anchors:
  all: &all
    operation: gemm
    arch: sm_90a
    types: {a: [f16, bf16]}
    layouts: {a: row, b: column, d: column}
    weights: [u4, u4_g32, u4_wide, u8, u8_wide, e4m3, mxfp4, nvfp4, q4_k, q5_k, q6_k]
  small: &small
    <<: *all
    weights: [u4, u4_g32, u4_wide, mxfp4, nvfp4, q4_k]
  large: &large
    <<: *all
    weights: [u8, u8_wide, e4m3, q5_k, q6_k]
  # The commonest packings have more tiles.
  common: &common
    <<: *all
    weights: [u4, q4_k]
  u4: &u4
    <<: *all
    weights: u4

kernels:
  # A few tokens. The stages leave room for a second block, so that some warp always has codes to turn.
  - {<<: *small, tile: 128x8x128, cluster: 1x1x2, stages: 8}
  - {<<: *small, tile: 128x16x128, cluster: 1x1x2, stages: 6}
  - {<<: *small, tile: 64x16x256, cluster: 1x1x2, stages: 5}
  - {<<: *large, tile: [128x8x128, 128x16x128, 64x16x256], cluster: 1x1x2, stages: 4}
  - {<<: *common, tile: 128x8x256, stages: 4}
  - {<<: *u4, tile: 128x8x128, cluster: [1x1x4, 1x1x8], stages: 8}
  - {<<: *common, tile: 64x8x256, cluster: [1x1x2, 1x1x4], stages: 6}
  - {<<: *u4, tile: 128x16x128, cluster: [1x1, 1x1x4], stages: 7}
  - {<<: *u4, tile: 192x16x128, cluster: 1x1x2, stages: 5}

  # Some tens.
  - {<<: *all, tile: 128x64x128, cluster: 1x1x2}
  - {<<: *u4, tile: 128x32x128, cluster: 1x1x2, stages: 5}
  - {<<: *u4, tile: 64x32x128, cluster: 1x1x2, stages: 7}
  - {<<: *u4, tile: [128x48x128, 64x64x128, 192x64x128], cluster: 1x1x2}
  - {<<: *u4, tile: [128x64x128, 128x96x128]}

  # Many. Each tile of tokens turns the weights again.
  - {<<: *all, tile: 128x128x128, cluster: 2x1}
  - {<<: *u4, tile: 128x128x128, cluster: 1x1x2}
  - {<<: *u4, tile: 192x128x128}
  - {<<: *u4, tile: [128x160x128, 128x192x128], cluster: 2x1}

  # Experts. A tile up to 64 wide narrows to its group.
  - {<<: *all, operation: grouped_gemm, tile: 128x64x128}
  - {<<: *all, operation: grouped_gemm, weights: [u4, mxfp4], tile: 128x16x128, stages: 7}
  - {<<: *all, operation: grouped_gemm, weights: mxfp4, tile: 128x16x256, stages: 4}
  - {<<: *all, operation: grouped_gemm, weights: [u4, mxfp4], tile: 128x128x128}

  # Other GPUs. Each fits Ada's shared memory.
  - {<<: *all, arch: sm_80, tile: 128x16x128, warps: 8x1, stages: 4}
  - {<<: *small, arch: sm_80, tile: 128x64x128, warps: 4x1, stages: 3}
  - {<<: *large, arch: sm_80, tile: 128x64x128, warps: 4x1, stages: 2}
