version: 1
kernels:
  # gemm_sm90_wgmma_bf16_bf16_f32_bf16_64x64x128_w4x1_s5_tnt
  - operation: gemm
    arch: sm_90a
    family: wgmma
    types: {a: bf16, b: bf16, d: bf16, accum: f32}
    layouts: {a: row, b: column, d: row}
    tile: 64x64x128
    warps: 4x1x1
    cluster: 1x1x1
    stages: 5
    schedule: cooperative
    accumulation: full

  # gemm_sm90_wgmma_bf16_bf16_f32_bf16_128x192x64_w8x1_c2x1_s4_tnt
  - operation: gemm
    arch: sm_90a
    family: wgmma
    types: {a: bf16, b: bf16, d: bf16, accum: f32}
    layouts: {a: row, b: column, d: row}
    tile: 128x192x64
    warps: 8x1x1
    cluster: 2x1x1
    stages: 4
    schedule: cooperative
    accumulation: full
