# f16 or bf16 activations by quantised weights, on Hopper. The weights are the kernel's A, so the tokens are its columns.
anchors:
  linear: &linear
    operation: gemm
    arch: sm_90a
    types: {a: [f16, bf16]}
    layouts: {a: row, b: column, d: column}
    weights: [u4, u4_g32, u4_wide, u8, u8_wide, e4m3, mxfp4, nvfp4, q4_k, q5_k, q6_k]

kernels:
  # A few tokens. Two blocks share a multiprocessor, so that some warp always has codes to turn.
  - {<<: *linear, tile: 128x16x128, stages: 4}
  - {<<: *linear, weights: u4, tile: 64x16x128, cluster: 1x1x2, stages: 8}
  - {<<: *linear, weights: u4, tile: 128x16x128, cluster: 1x1x4, stages: 7}

  # Some tens.
  - {<<: *linear, weights: u4, tile: 128x64x128, cluster: [1x1, 1x1x2]}

  # Many. Each tile of tokens turns the weights again.
  - {<<: *linear, tile: 128x128x128, cluster: 2x1}
  - {<<: *linear, weights: u4, tile: 128x192x128, cluster: 2x1}

  # A result that has the tokens of each output together.
  - {<<: *linear, layouts: {a: row, b: column, d: row}, tile: 128x64x128}
