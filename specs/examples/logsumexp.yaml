# The log-sum-exp of each token's logits, which are never stored. docs/recipes.md explains it.
anchors:
  any: &any
    operation: gemm
    arch: sm_90a
    types: {a: bf16}
    layouts: {a: row, b: column}
    epilogue:
      name: logsumexp
      outputs: {total: f32}
      expression: total = logsumexp_per_row(acc);

kernels:
  - {<<: *any, tile: 128x256x64, cluster: 2x1}
  - {<<: *any, tile: 128x128x64, cluster: 2x1, schedule: pingpong}
  - {<<: *any, layouts: {a: row, b: column, d: column}, tile: 64x16x256}
