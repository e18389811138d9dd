# Four fusions of a transformer layer, in bf16. docs/recipes.md explains them.
anchors:
  # Queries and keys are turned by their position. The values' frequencies are 0, which leaves them as they are.
  rotary: &rotary
    name: rotary
    pairs: 64
    per_row: [position]
    per_column: [frequency]
    expression: |
      let (x, y) = acc;
      let angle = position * frequency.0;
      let (cosine, sine) = (cos(angle), sin(angle));
      (x * cosine - y * sine, y * cosine + x * sine)
  # The next norm needs no pass of its own.
  residual: &residual
    name: add_and_measure
    matrices: {stream: d}
    outputs: {squares: f32}
    expression: |
      let y = acc + stream;
      squares = sum_per_row(y * y);
      y
  gelu: &gelu
    name: gelu_forward
    per_column: [bias]
    outputs: {before: d}
    expression: |
      let x = acc + bias;
      before = x;
      gelu_erf(x)
  # The product is the next layer's gradient of its input, so its weights lie the other way.
  gelu_backward: &gelu_backward
    name: gelu_backward
    matrices: {before: d}
    outputs: {bias_gradient: f32}
    expression: |
      let slope = 0.5 + 0.5 * erf(0.70710678 * before) + 0.39894228 * before * exp(-0.5 * before * before);
      let gradient = acc * slope;
      bias_gradient = sum_per_column(gradient);
      gradient

  any: &any
    operation: gemm
    arch: sm_90a
    types: {a: bf16}
  # Many tokens. Ping-pong hides the epilogue behind the next tile's product.
  many: &many {<<: *any, tile: 128x128x64, cluster: [2x1, 1x2], schedule: pingpong}
  # A few, with the operands swapped.
  few: &few {<<: *any, tile: 64x16x256, cluster: 1x1x2}

kernels:
  - {<<: *many, layouts: {a: row, b: column}, epilogue: [*rotary, *residual, *gelu]}
  - {<<: *many, layouts: {a: row, b: column}, tile: 128x160x64, epilogue: *gelu}
  - {<<: *few, layouts: {a: row, b: column, d: column}, epilogue: [*rotary, *residual, *gelu]}
  - {<<: *many, layouts: {a: row, b: row}, epilogue: *gelu_backward}
  - {<<: *few, layouts: {a: column, b: column, d: column}, epilogue: *gelu_backward}
