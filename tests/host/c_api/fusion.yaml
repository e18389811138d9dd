anchors:
  any: &any {arch: sm_90a, types: {a: bf16}, layouts: {a: row, b: column}, tile: 64x64x64, stages: 3}
kernels:
  - <<: *any
    operation: gemm
    epilogue: {name: summed, matrices: {other: f32}, outputs: {total: f32}, expression: total = sum_per_row(acc * other);}
  - <<: *any
    operation: conv2d
    conv_kind: fprop
    epilogue: {name: saving, outputs: {before: f32}, expression: before = acc; relu(acc)}
