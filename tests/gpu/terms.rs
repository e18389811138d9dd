//! Each result is the sum of its own terms: an infinity or a NaN reaches no other, and inputs may share elements.

use falchion::Layout::Row;
use falchion::{
    Blas3, Choice, Conv, ConvKind, ConvMode, ConvShape, Diagonal, Fill, Gemm, GroupRows, GroupedGemm, Kernel, Kind,
    Layout, Shape, Side, Split, Types,
};

use crate::harness::tensor::{Tensor, decode, encode, small_integers};
use crate::harness::{Result, Rig, Test, selected};

pub fn tests() -> Vec<Test> {
    let products = [Kind::Gemm, Kind::GroupedGemm];
    // `complex` has the others.
    let each_kernel = |group: &str, kinds: &[Kind], check: fn(&Rig, &'static Kernel) -> Result<()>| {
        let real = selected(kinds).filter(|kernel| !kernel.instance().types.d.is_complex());
        Vec::from_iter(real.map(|kernel| Test::of_kernel(group, kernel, check)))
    };
    [
        each_kernel("terms", &products, poisoned_products),
        each_kernel("terms", &[Kind::Trmm], poisoned_triangles),
        each_kernel("terms", &[Kind::Conv2d, Kind::Conv3d], poisoned_convolutions),
        each_kernel("overlap", &products, overlapping_rows),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Small integers, with a NaN and two infinities among them as far as the type has those.
fn poisoned(dtype: falchion::DataType, seed: u64, length: usize) -> Vec<f64> {
    let (mut values, mut rng) = (small_integers(dtype, seed, length), fastrand::Rng::with_seed(seed));
    for (place, poison) in [(length - 1, f64::INFINITY), (0, f64::NEG_INFINITY), (rng.usize(..length), f64::NAN)] {
        values[place] = if dtype.is_integer() { 1.0 } else { decode(dtype, encode(dtype, poison)) };
    }
    values
}

/// A matrix on the host.
struct Host {
    values: Vec<f64>,
    shape: Shape,
    strides: [usize; 2],
}

impl Host {
    fn new(
        [rows, columns]: [usize; 2],
        layout: Layout,
        pitch: Option<usize>,
        fill: impl FnOnce(usize) -> Vec<f64>,
    ) -> Self {
        let pitch = pitch.unwrap_or(if layout == Row { columns } else { rows });
        let strides = if layout == Row { [pitch, 1] } else { [1, pitch] };
        let values = fill((rows - 1) * strides[0] + (columns - 1) * strides[1] + 1);
        Self { values, shape: Shape::new(rows, columns, layout).leading_dimension(pitch), strides }
    }

    fn at(&self, row: usize, column: usize) -> f64 {
        self.values[row * self.strides[0] + column * self.strides[1]]
    }
}

/// The elements of a packed matrix, in their order in memory.
fn tabulate([m, n]: [usize; 2], layout: Layout, element: impl Fn(usize, usize) -> f64) -> Vec<f64> {
    (0..m * n).map(|i| if layout == Row { element(i / n, i % n) } else { element(i % m, i / m) }).collect()
}

/// Checks A·B + C, where the inputs have these leading dimensions. A grouped kernel gets one group.
fn check_product(
    rig: &Rig,
    kernel: &'static Kernel,
    pitches: [Option<usize>; 3],
    fill: fn(falchion::DataType, u64, usize) -> Vec<f64>,
) -> Result<()> {
    let (mut types, mut layouts, [m, n, k]) = (kernel.instance().types, kernel.instance().layouts, [72, 48, 400]);
    let is_grouped = kernel.instance().kind == Kind::GroupedGemm;
    if is_grouped {
        (types.a, types.b, layouts.a, layouts.b, layouts.d) = (types.b, types.a, Row, layouts.a.transposed(), Row);
    }
    let a = Host::new([m, k], layouts.a, pitches[0], |length| fill(types.a, 1, length));
    let b = Host::new([k, n], layouts.b, pitches[1], |length| fill(types.b, 2, length));
    let c = Host::new([m, n], layouts.d, pitches[2], |length| small_integers(types.d, 3, length));
    let exact = tabulate([m, n], layouts.d, |i, j| (0..k).map(|l| a.at(i, l) * b.at(l, j)).sum::<f64>() + c.at(i, j));

    let [a_memory, b_memory, c_memory] =
        [(types.a, &a), (types.b, &b), (types.d, &c)].map(|(dtype, host)| Tensor::new(rig, dtype, &host.values));
    let (a_memory, b_memory, c_memory, mut d) = (a_memory?, b_memory?, c_memory?, Tensor::blank(rig, types.d, m * n)?);
    let gemm = Gemm::new(a_memory.view(a.shape), b_memory.view(b.shape), d.view_mut(Shape::new(m, n, layouts.d)));
    let (gemm, choice) =
        (gemm.add(1.0, c_memory.view(c.shape)).precision(kernel.precision()), Choice::default().kernel(kernel));
    let description = format!("leading dimensions {pitches:?}");
    let ran = match is_grouped {
        true => rig.run(description, &GroupedGemm::stacked(gemm, GroupRows::Counts(&[m])).choice(choice))?,
        false => rig.run(description, &gemm.choice(choice))?,
    };
    rig.ensure(ran.is_some(), "it was refused");
    d.ensure(rig, &exact)
}

fn poisoned_products(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    check_product(rig, kernel, [None; 3], poisoned)
}

fn overlapping_rows(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let pitches = [[160, 16, 0], [0, 0, 16], [1, 3, 1]];
    pitches.into_iter().try_for_each(|pitches| check_product(rig, kernel, pitches.map(Some), small_integers))
}

fn poisoned_triangles(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let (dtype, size) = (kernel.instance().types.d, [300, 270]);
    for mode in 0..8 {
        let (side, fill, layout) = (Side::ALL[mode % 2], Fill::ALL[mode / 2 % 2], Layout::ALL[mode / 4]);
        let (diagonal, order) = (Diagonal::ALL[mode % 3 % 2], size[usize::from(side == Side::Right)]);
        let a = Host::new([order; 2], Row, None, |length| small_integers(dtype, 1, length));
        let b = Host::new(size, layout, None, |length| poisoned(dtype, mode as u64, length));
        let triangle = |i: usize, j: usize| match (
            i == j && diagonal == Diagonal::Unit,
            if fill == Fill::Lower { i >= j } else { i <= j },
        ) {
            (true, _) => Some(1.0),
            (_, is_used) => is_used.then(|| a.at(i, j)),
        };
        let term = |i, j, l| {
            Some(if side == Side::Left { triangle(i, l)? * b.at(l, j) } else { b.at(i, l) * triangle(l, j)? })
        };
        let exact = tabulate(size, layout, |i, j| (0..order).filter_map(|l| term(i, j, l)).sum());

        let (a_memory, mut b_memory) = (Tensor::new(rig, dtype, &a.values)?, Tensor::new(rig, dtype, &b.values)?);
        let trmm = Blas3::trmm_in_place(side, fill, diagonal, a_memory.view(a.shape), b_memory.view_mut(b.shape));
        let trmm = trmm.precision(kernel.precision()).choice(Choice::default().kernel(kernel));
        rig.run(format_args!("{side} {fill} {diagonal} {layout}"), &{ trmm })?;
        b_memory.ensure(rig, &exact)?;
    }
    Ok(())
}

/// A convolution whose axes are alike.
#[derive(Clone, Copy, Debug)]
struct Cube {
    input: usize,
    filter: usize,
    stride: usize,
    padding: usize,
    dilation: usize,
    /// Of each group, like `k`.
    c: usize,
    k: usize,
    groups: usize,
    mode: ConvMode,
}

fn poisoned_convolutions(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let usual =
        Cube { input: 7, filter: 3, stride: 2, padding: 1, dilation: 1, c: 8, k: 16, groups: 1, mode: ConvMode::Cross };
    let cubes = [
        usual,
        Cube { stride: 1, padding: 0, k: 40, mode: ConvMode::Conv, ..usual },
        Cube { stride: 3, dilation: 2, filter: 2, c: 3, groups: 2, ..usual },
        Cube { groups: 3, ..usual },
        Cube { c: 1, k: 1, groups: 16, ..usual },
        Cube { stride: 1, c: 2, k: 3, groups: 8, mode: ConvMode::Conv, ..usual },
    ];
    if kernel.instance().kind == Kind::Conv3d {
        return cubes.into_iter().try_for_each(|cube| check_convolution::<3>(rig, kernel, cube));
    }
    let wide = Cube { c: 64, k: 128, ..usual };
    cubes.into_iter().chain([wide]).try_for_each(|cube| check_convolution::<2>(rig, kernel, cube))
}

fn check_convolution<const RANK: usize>(rig: &Rig, kernel: &'static Kernel, cube: Cube) -> Result<()> {
    let Cube { input, filter, stride, padding, dilation, c, k, groups, mode } = cube;
    let (Types { a: dtype, d: result_type, .. }, pass) = (kernel.instance().types, kernel.instance().conv_kind);
    let shape = ConvShape::new(2, [input; RANK], c * groups, k * groups, [filter; RANK]).groups(groups).mode(mode);
    let shape = shape.stride([stride; RANK]).padding([padding; RANK]).dilation([dilation; RANK]);
    let (shapes, output) = (shape.matrices()?, shape.output_size()?[0]);
    let mut tensors = [0, 1, 2].map(|i| poisoned(dtype, i as u64, shapes[i].rows() * shapes[i].columns()));
    let [first, second, result] = match pass {
        Some(ConvKind::Dgrad) => [2, 1, 0],
        Some(ConvKind::Wgrad) => [2, 0, 1],
        _ => [0, 1, 2],
    };
    tensors[result].fill(0.0);

    let [inputs, taps, outputs] = [input, filter, output].map(|side| side.pow(RANK as u32));
    for (pixel, tap) in (0..2 * outputs * taps).map(|i| (i / taps, i % taps)) {
        let source = (0..RANK as u32).try_fold(pixel / outputs * inputs, |source, axis| {
            let place = if mode == ConvMode::Conv { taps - 1 - tap } else { tap } / filter.pow(axis) % filter;
            let position = (pixel / output.pow(axis) % output * stride + place * dilation).checked_sub(padding)?;
            (position < input).then(|| source + position * input.pow(axis))
        });
        for (kernel, channel) in (0..groups * k * c).map(|i| (i / c, i % c)) {
            let x = source.map(|source| (source * groups + kernel / k) * c + channel);
            let places = [x, Some((kernel * taps + tap) * c + channel), Some(pixel * groups * k + kernel)];
            // Padding is real zeros, which have no gradient.
            let [left, right] =
                [first, second].map(|tensor| places[tensor].map_or(0.0, |place| tensors[tensor][place]));
            places[result].into_iter().for_each(|place| tensors[result][place] += left * right);
        }
    }

    let (a, b) = (Tensor::new(rig, dtype, &tensors[first])?, Tensor::new(rig, dtype, &tensors[second])?);
    for split in [Split::None, Split::Serial(2), Split::Parallel(2)] {
        let mut d = Tensor::blank(rig, result_type, tensors[result].len())?;
        let make = [Conv::dgrad, Conv::wgrad, Conv::fprop][result];
        let conv = make(shape, a.view(shapes[first]), b.view(shapes[second]), d.view_mut(shapes[result]));
        let conv = conv.precision(kernel.precision()).choice(Choice::default().kernel(kernel).split(split));
        if rig.run(format_args!("{cube:?}"), &{ conv })?.is_some() {
            d.ensure(rig, &tensors[result])?;
        }
    }
    Ok(())
}
