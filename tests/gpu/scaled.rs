//! Block-scaled fp8: every kernel, random problems, and what makes it.

use falchion::{Choice, DataType, Gemm, Instance, Kernel, Kind, Layout, Quantise, ScaledMatrix, Scales, Shape, Split};
use falchion_profiler::engine::element::round_to;
use falchion_profiler::engine::gemm::{BlockScales, Case, Halves, Operand};
use falchion_profiler::engine::grouped::{self, Given};
use fastrand::Rng;

use crate::cases::linear;
use crate::harness::tensor::Tensor;
use crate::harness::{Result, Rig, Setup, Test, all_selected, pick, random_plan, sanitized, seeded, size};
use crate::kernels::{check_options, with_scalars};

const GATES: [&str; 4] = ["swiglu", "bias_geglu_interleaved", "swiglu_apart", "scalerow_geglu_erf"];

fn kernels(kind: Kind) -> Vec<&'static Kernel> {
    all_selected().filter(|kernel| kernel.instance().scales.is_some() && kernel.instance().kind == kind).collect()
}

pub fn tests() -> Vec<Test> {
    let [single, grouped] = [Kind::Gemm, Kind::GroupedGemm].map(kernels);
    if single.is_empty() {
        return Vec::new();
    }
    let mut all = vec![
        Test::new("scaled::quantise", quantise),
        Test::new("sanitizer::quantise", quantise),
        Test::new("scaled::results_of_other_products", results_of_other_products),
        Test::new("scaled::a_result_is_its_product_quantised", a_result_is_its_product_quantised),
    ];
    all.extend(single.iter().map(|kernel| Test::of_kernel("scaled::kernel", kernel, check_kernel)));
    all.extend(grouped.iter().map(|kernel| Test::of_kernel("scaled::kernel", kernel, check_grouped)));
    all.extend(seeded("scaled::random", 5, check_random));
    all.extend(sanitized(&single, sanitize).into_iter().chain(sanitized(&grouped, sanitize_grouped)));
    all
}

/// A linear layer that the kernel reads where it lies, and its cluster's tile as that sees it.
pub fn layer(kernel: &Kernel, size: [u64; 3]) -> (Case, [u64; 3]) {
    let instance @ Instance { tile, cluster, layouts, .. } = kernel.instance();
    let (case, [m, n, k]) =
        (Case::of_instance(instance, size), [tile.m * cluster.m, tile.n * cluster.n, tile.k * cluster.k]);
    let tile = if layouts.d == Layout::Row { [m, n, k] } else { [n, m, k] };
    (if case.d.layout == Layout::Row { case } else { case.with_operands_swapped() }, tile.map(u64::from))
}

fn with_scales(case: &Case, b: Scales, are_transposed: bool) -> Case {
    Case { scales: Some(BlockScales { b, are_transposed }), ..case.clone() }
}

/// The epilogues that make a result of `case`'s type into fp8.
fn quantising(case: &Case) -> &'static [&'static str] {
    if case.d.dtype == DataType::Bf16 { &["quantised", "bias_relu_quantised", "swiglu_quantised"] } else { &[] }
}

fn check_kernel(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let (instance, pinned) = (kernel.instance(), Choice::default().kernel(kernel));
    let check = |case: Case, split| rig.require(&case.into(), pinned.split(split)).map(drop);
    let normal = |case: Case, split| rig.require(&Setup::normal(case), pinned.split(split)).map(drop);
    let (case, [m, n, k]) = (|size| layer(kernel, size).0, layer(kernel, [0; 3]).1);
    let long_k = k * u64::from(2 * instance.stages + 1);
    for size in [[m, n, k], [m, n, long_k], [m - 1, n - 1, k - 1], [m + 1, n + 1, k + 1], [1, 1, 1], [m, n, 0]] {
        check(case(size), Split::None)?;
    }
    let ragged = case([m + 3, 3 * n + 136, long_k + 48]);
    for (blocks, are_transposed) in
        [(Scales::Squares, false), (Scales::Squares, true), (ragged.scales.unwrap().b, true)]
    {
        normal(with_scales(&ragged, blocks, are_transposed), Split::None)?;
    }
    check(Case { a: ragged.a.transposed(), b: ragged.b.transposed(), ..ragged.clone() }, Split::None)?;
    check(Case { batch_count: 2, b: Operand { batch_stride: Some(0), ..ragged.b }, ..ragged.clone() }, Split::None)?;
    check_options(&ragged, check)?;
    // Halves that start inside a block, and where the kernel allows it inside a tile's span.
    for n in [2 * 192, 2 * 448].into_iter().chain((instance.scales == Some(Scales::Lines)).then_some(2 * 137)) {
        let own = with_scales(&Case { n, ..ragged.clone() }, Scales::Squares, false);
        GATES.iter().try_for_each(|words| normal(own.clone().with_epilogue(words)?, Split::None))?;
        // The second matrix lies before the first.
        for words in quantising(&own).iter().filter(|words| words.contains("glu")) {
            normal(Case { halves: Halves::UpFirst, ..own.clone().with_epilogue(words)? }, Split::None)?;
        }
    }
    for (words, n) in quantising(&ragged).iter().flat_map(|words| [(words, 640), (words, 128), (words, 1152)]) {
        let own = Case { n, ..ragged.clone() }.with_epilogue(words)?;
        [Split::None, Split::Serial(2), Split::Parallel(2)]
            .into_iter()
            .try_for_each(|split| normal(own.clone(), split))?;
    }
    let [first, second] = [(); 2].map(|()| rig.require(&Setup::normal(ragged.clone()), pinned.split(Split::Serial(3))));
    rig.ensure_same_bits([first?, second?], "a repeat gives other bits")?;
    // Several tiles for every block.
    [Split::None, Split::Stream].into_iter().try_for_each(|split| check(case([17 * m, 17 * n + 8, 5 * k]), split))
}

fn check_grouped(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let pinned = Choice::default().kernel(kernel);
    let check = |case: grouped::Case, split| rig.require(&Setup::normal(case), pinned.split(split)).map(drop);
    let (product, [m, n, k]) = (|size| layer(kernel, size).0, layer(kernel, [0; 3]).1);
    let long = with_scales(
        &product([0, 2 * n + 144, k * u64::from(kernel.instance().stages + 2) + 48]),
        Scales::Squares,
        false,
    );
    let widths = (0..m).step_by(16).flat_map(|width| [width + 1, width + 16]);
    check(grouped::Case::stacked(product([0, n, k]), widths.collect(), Given::DeviceCounts), Split::None)?;
    let mut variants = vec![
        with_scalars(long.clone()).with_epilogue("bias_silu")?,
        with_scales(&long, Scales::Lines, true),
        Case { a: long.a.transposed(), d: long.d.transposed(), ..product([0, n - 3, k + 5]) },
        with_scalars(product([0, n, 0])),
    ];
    let listed = variants.iter().zip([m + 1, 3, 2 * m, 9]).map(|(variant, m)| Case { m, ..variant.clone() });
    check(grouped::Case::Listed(listed.collect()), Split::None)?;
    for words in GATES.iter().chain(quantising(&long)) {
        variants.push(long.clone().with_epilogue(words)?);
    }
    for (variant, split) in variants.iter().flat_map(|it| [(it, Split::None), (it, Split::Serial(2))]) {
        check(grouped::Case::stacked(variant.clone(), vec![0, m + 1, 1, 0, 3 * m + 7, 2], Given::DeviceEnds), split)?;
    }
    Ok(())
}

fn sanitize(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let [m, n, k] = layer(kernel, [0; 3]).1;
    let sizes = [[m + 1, n + 8, k * u64::from(kernel.instance().stages + 1) + 16], [1, n - 1, 1], [3, 384, 144]];
    let [long, odd, wide] = sizes.map(|size| layer(kernel, size).0);
    let fused = quantising(&wide).iter().map(|words| wide.clone().with_epilogue(words));
    let mut cases = [Ok(with_scalars(long)), Ok(odd)].into_iter().chain(fused);
    cases.try_for_each(|case| rig.require(&Setup::normal(case?), Choice::default().kernel(kernel)).map(drop))
}

fn sanitize_grouped(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let [m, n, k] = layer(kernel, [0; 3]).1;
    let product = with_scalars(layer(kernel, [0, n + 8, k * u64::from(kernel.instance().stages) + 16]).0);
    let case = grouped::Case::stacked(product, vec![3, 0, m + 9], Given::DeviceCounts);
    rig.require(&Setup::normal(case), Choice::default().kernel(kernel)).map(drop)
}

fn check_random(rig: &Rig, seed: u64) -> Result<()> {
    let (rng, kernels) = (&mut Rng::with_seed(seed), kernels(Kind::Gemm));
    for _ in 0..100 {
        let Some(&kernel) = rng.choice(&kernels).filter(|kernel| rig.runs_here(kernel)) else { break };
        let mut case = layer(kernel, [300, 1024, 2048].map(|limit| size(rng, limit))).0;
        case = with_scales(&case, pick(rng, [Scales::Squares, Scales::Squares, Scales::Lines]), rng.bool());
        (case.a, case.d) = (pick(rng, [case.a, case.a.transposed()]), pick(rng, [case.d, case.d, case.d.transposed()]));
        case = match rng.u8(..4) {
            0 => with_scalars(case),
            1 => Case { n: case.n / 2 * 2, ..case }.with_epilogue(pick(rng, GATES))?,
            2 => Case { n: case.n / 2 * 2, ..case.clone() }
                .with_epilogue(rng.choice(quantising(&case)).unwrap_or(&"none"))?,
            _ => case,
        };
        let setup = Setup::normal(case);
        rig.offer(&setup, random_plan(rng, Choice::default().kernel(kernel)))?;
        rig.require(&setup, Choice::default())?;
    }
    Ok(())
}

/// Any of Hopper's products can be quantised, whole batches too.
fn results_of_other_products(rig: &Rig) -> Result<()> {
    for (dtype, words) in [(DataType::Bf16, "quantised"), (DataType::F16, "bias_swiglu_quantised")] {
        let case = linear(dtype, [70, 300, 96]).with_epilogue(words)?;
        rig.offer(&Setup::normal(Case { batch_count: 3, ..case.clone() }), Choice::default())?;
        rig.offer(
            &Setup::normal(grouped::Case::stacked(case, vec![5, 0, 40], Given::DeviceCounts)),
            Choice::default(),
        )?;
    }
    Ok(())
}

fn normal_values(dtype: DataType, seed: u64, length: usize) -> Vec<f64> {
    let mut rng = Rng::with_seed(seed);
    (0..length).map(|_| round_to(dtype, (rng.f64() + rng.f64() - 1.0) * 2_f64.powi(rng.i32(-3..4)))).collect()
}

/// Every code and scale is what plain arithmetic in f32 gives.
fn quantise(rig: &Rig) -> Result<()> {
    let sizes = [[3, 1, 1], [1, 130, 256], [2, 257, 301], [1, 40, 1000]];
    let forms =
        [(DataType::Bf16, Layout::Row, 1), (DataType::F16, Layout::Column, 1), (DataType::F16, Layout::Row, 128)];
    for ([count, m, k], (dtype, layout, height)) in sizes.into_iter().flat_map(|size| forms.map(|form| (size, form))) {
        let (down, across) = (usize::div_ceil(m, height), usize::div_ceil(k, 128));
        let at = |[batch, row, column]: [usize; 3]| {
            batch * m * k + if layout == Layout::Row { row * k + column } else { column * m + row }
        };
        let block = |[batch, row, column]: [usize; 3]| (batch * down + row / height) * across + column / 128;
        let positions = || (0..count * m * k).map(|index| [index / (m * k), index / k % m, index % k]);
        let mut values = normal_values(dtype, 1, count * m * k);
        positions().filter(|&own| block(own) == 1).for_each(|own| values[at(own)] = 0.0);
        positions().filter(|&own| block(own) == 2).take(1).for_each(|own| values[at(own)] = f64::NAN);

        let mut scales = vec![2_f32.powi(-100); count * down * across];
        for own in positions() {
            let (most, size) = (&mut scales[block(own)], values[at(own)].abs() as f32);
            *most = if most.is_nan() || *most > size { *most } else { size };
        }
        scales.iter_mut().for_each(|most| *most /= 448.0);
        let mut codes = vec![0.0; values.len()];
        positions().for_each(|own| codes[at(own)] = (values[at(own)] as f32 * scales[block(own)].recip()).into());

        let (source, shape) = (Tensor::new(rig, dtype, &values)?, Shape::new(m, k, layout).batched(count, m * k));
        let mut found =
            [Tensor::blank(rig, DataType::E4m3, codes.len())?, Tensor::blank(rig, DataType::F32, scales.len())?];
        let [found_codes, found_scales] = &mut found;
        let of_scales = Shape::new(down, across, Layout::Row).batched(count, down * across);
        rig.doing(format_args!("quantising {shape:?} of {dtype} in blocks {height} high"));
        rig.session.handle().run(&Quantise::new(
            source.view(shape),
            found_codes.view_mut(shape),
            found_scales.view_mut(of_scales),
        ))?;
        found_codes.ensure(rig, &codes)?;
        found_scales.ensure(rig, &scales.into_iter().map(f64::from).collect::<Vec<_>>())?;
    }
    Ok(())
}

/// A kernel that quantises its own result gives the bits that a `Quantise` makes of its bf16 one.
fn a_result_is_its_product_quantised(rig: &Rig) -> Result<()> {
    let ([m, n, k], row) = ([150, 784, 256], |rows, columns| Shape::new(rows, columns, Layout::Row));
    let of = |dtype, seed, length| Tensor::new(rig, dtype, &normal_values(dtype, seed, length));
    let (a, b, scales) = (of(DataType::E4m3, 1, m * k)?, of(DataType::E4m3, 2, n * k)?, of(DataType::F32, 3, 2 * m)?);
    let blank = |dtype| Tensor::blank(rig, dtype, m * n);
    let able = kernels(Kind::Gemm).into_iter().filter(|kernel| kernel.instance().types.d == DataType::Bf16);
    for (kernel, columns) in able.flat_map(|kernel| [(kernel, n), (kernel, n / 2 - 8)]) {
        let (is_gated, across) = (columns < n, columns.div_ceil(128));
        let height = if is_gated { 2 * columns } else { n };
        let product = |d| {
            let x = ScaledMatrix::new(a.view(row(m, k)), scales.view(row(m, 2)));
            let product = Gemm::scaled(
                x,
                ScaledMatrix::new(b.view(row(height, k)), scales.view(row(height.div_ceil(128), 2))),
                d,
            );
            let product = product.choice(Choice::default().kernel(kernel).split(Split::None)).alpha(0.01);
            if is_gated { product.gated(falchion::Activation::Silu, falchion::Pairing::Adjacent) } else { product }
        };
        let (mut values, mut codes) = (blank(DataType::Bf16)?, [blank(DataType::E4m3)?, blank(DataType::E4m3)?]);
        let mut found = [blank(DataType::F32)?, blank(DataType::F32)?];
        let ([own_codes, later_codes], [own_scales, later_scales]) = (&mut codes, &mut found);
        let fused = product(own_codes.view_mut(row(m, columns))).quantised(own_scales.view_mut(row(m, across)));
        if rig.run("a quantised result", &fused)?.is_none() {
            continue;
        }
        let plain = product(values.view_mut(row(m, columns)));
        rig.session.handle().run(&plain)?;
        drop((fused, plain));
        let later = Quantise::new(
            values.view(row(m, columns)),
            later_codes.view_mut(row(m, columns)),
            later_scales.view_mut(row(m, across)),
        );
        rig.session.handle().run(&later)?;
        drop(later);
        own_codes.ensure(rig, &later_codes.read(0..m * n)?)?;
        own_scales.ensure(rig, &later_scales.read(0..m * n)?)?;
    }
    Ok(())
}
