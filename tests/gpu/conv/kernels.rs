//! Every convolution kernel, from one tap of one tile up, so that the first failure is the simplest.

use falchion::{Choice, ConvKind, ConvMode, DataType, Kernel, Kind, Layout, Raster, Split};
use falchion_profiler::engine::conv::{Axis, Case};
use falchion_profiler::engine::data::Distribution;
use falchion_profiler::engine::gemm::{Along, Bias, Role};

use super::{case_for, fused};
use crate::harness::{Result, Rig, Setup};
use crate::kernels::check_splits;

const POINT: Axis = Axis::new(1, 1, 0, 1);
/// Keeps the size, as most layers do.
pub const SAME: [Axis; 3] = [Axis::new(3, 3, 1, 1), Axis::new(7, 3, 1, 1), Axis::new(9, 3, 1, 1)];

/// Strides, dilations, uneven padding and forced outputs, with the filter either way round.
pub fn windows() -> impl Iterator<Item = ([Axis; 3], ConvMode)> {
    let axis = Axis::new;
    let dilated = |dilation, axis| Axis { dilation, ..axis };
    let windows = [
        [axis(4, 2, 0, 1), axis(8, 3, 0, 1), axis(11, 4, 0, 1)],
        [axis(4, 1, 0, 2), axis(8, 1, 0, 2), axis(11, 1, 0, 2)],
        [axis(2, 1, 1, 1), axis(5, 1, 3, 2), axis(6, 1, 2, 1)],
        [axis(5, 3, 1, 2), axis(12, 3, 1, 2), axis(13, 3, 1, 2)],
        [axis(7, 2, 0, 3), axis(10, 5, 2, 1), axis(17, 2, 1, 4)],
        [dilated(2, axis(5, 2, 1, 1)), dilated(2, axis(9, 3, 2, 1)), dilated(3, axis(10, 3, 1, 1))],
        [dilated(3, axis(6, 2, 1, 2)), dilated(2, axis(11, 3, 2, 2)), dilated(2, axis(14, 4, 3, 3))],
        SAME.map(|axis| Axis { padding: [2, 0], ..axis }),
        SAME.map(|axis| Axis { padding: [0, 3], stride: 2, ..axis }),
        [SAME[0], Axis { forced: Some(4), ..SAME[1] }, Axis { forced: Some(13), ..SAME[2] }],
        [POINT, POINT, dilated(300, axis(700, 3, 300, 1))],
        [POINT, POINT, axis(130, 24, 6, 12)],
    ];
    windows.into_iter().flat_map(|axes| ConvMode::ALL.iter().map(move |&mode| (axes, mode)))
}

/// One kernel under test. It must take the plainest cases, and may refuse the others.
struct Subject<'a> {
    rig: &'a Rig,
    kernel: &'static Kernel,
    choice: Choice,
    /// The pixels, the c and the k of a cluster's tile.
    tile: [u64; 3],
}

impl<'a> Subject<'a> {
    fn new(rig: &'a Rig, kernel: &'static Kernel) -> Self {
        let (tile, cluster) = (kernel.instance().tile, kernel.instance().cluster);
        let [m, n, k] = [tile.m * cluster.m, tile.n * cluster.n, tile.k * cluster.k].map(u64::from);
        let tile = match kernel.instance().conv_kind {
            Some(ConvKind::Fprop) => [m, k, n],
            Some(ConvKind::Dgrad) => [m, n, k],
            _ if kernel.instance().layouts.d == Layout::Column => [k, m, n],
            _ => [k, n, m],
        };
        Self { rig, kernel, choice: Choice::default().kernel(kernel), tile }
    }

    fn case(&self, sizes: [u64; 3], axes: [Axis; 3]) -> Case {
        case_for(self.kernel, sizes, axes)
    }

    /// Several images, and channels that end within a tile but keep every pixel aligned.
    fn ragged(&self, axes: [Axis; 3]) -> Case {
        self.case([3, self.tile[1] + 8, self.tile[2] + 24], axes)
    }

    fn offer(&self, setup: impl Into<Setup>) -> Result<()> {
        self.rig.offer(&setup.into(), self.choice.split(Split::None)).map(drop)
    }

    fn edges(&self) -> Result<()> {
        let [pixels, c, k] = self.tile;
        let row = |width, filter| [POINT, POINT, Axis::new(width, filter, filter / 2, 1)];
        for axes in [row(pixels, 1), row(pixels, 3), SAME] {
            self.rig.require(&self.case([1, c, k], axes).into(), self.choice)?;
        }
        for (sizes, axes) in [
            ([1, c, k], row(pixels - 1, 3)),
            ([1, c, k], row(pixels + 1, 3)),
            ([2, 2 * c, 2 * k], SAME),
            ([pixels + 1, c, k], row(1, 3)),
            ([1, 8, 8], row(1, 1)),
            ([2, 8, k], SAME),
            ([2, 16, 32], SAME),
            ([2, 32, 16], SAME),
            ([2, c - 1, k - 1], SAME),
            ([2, c + 1, k + 1], SAME),
            ([2, c + 2, k + 4], SAME),
            ([2, 3, k], SAME),
            ([2, c, 3], SAME),
            ([1, 1, 1], row(1, 1)),
        ] {
            self.offer(self.case(sizes, axes))?;
        }
        self.offer(self.ragged(SAME))?;
        self.offer(Setup::normal(self.ragged(SAME)))
    }

    fn windows(&self) -> Result<()> {
        windows().try_for_each(|(axes, mode)| self.offer(Case { mode, ..self.ragged(axes) }))
    }

    fn groups(&self) -> Result<()> {
        let [_, c, k] = self.tile;
        let strided = SAME.map(|axis| Axis { stride: 2, ..axis });
        for (groups, c, k, axes) in [
            (2, c, k, SAME),
            (3, 64, 40, strided),
            (3, 8, 24, strided),
            (2, 72, 104, SAME),
            (3, 5, 7, SAME),
            (16, 1, 1, strided),
        ] {
            let case = Case { groups, ..self.case([2, groups * c, groups * k], axes) };
            self.offer(case.clone())?;
            self.offer(fused(case)?)?;
        }
        Ok(())
    }

    fn splits(&self) -> Result<()> {
        let [_, c, k] = self.tile;
        let plain = self.case([7, 2 * c + 8, 2 * k + 8], SAME);
        let strided = Case {
            in_place: true,
            axes: self.case([0; 3], SAME.map(|axis| Axis { stride: 2, ..axis })).axes,
            ..plain.clone()
        };
        check_splits(self.rig, self.choice, plain, fused(strided)?)
    }

    /// Over three tiles for each SM, so that every block goes round again.
    fn many_tiles(&self) -> Result<()> {
        let [pixels, c, k] = self.tile;
        let tiles = 16 * u64::from(self.rig.session.info().multiprocessors) / 5;
        let depth = if self.kernel.instance().kind == Kind::Conv3d { Axis::new(1, 2, 1, 2) } else { POINT };
        let axes = [depth, SAME[1], SAME[2]];
        let case = match self.kernel.instance().conv_kind {
            Some(ConvKind::Wgrad) => self.case([3, 5 * c, tiles.div_ceil(45) * k], axes),
            _ => self.case([(tiles * pixels).div_ceil(63), c, k], axes),
        };
        self.rig.offer(&case.clone().into(), self.choice.split(Split::None).raster(Raster::AlongM).band(3))?;
        self.rig.offer(&fused(case)?.into(), self.choice.raster(Raster::AlongN).dependent_launch(false)).map(drop)
    }
}

/// Each part of the built-in epilogue, and unaligned tensors, on the cases that `case_with` gives.
pub fn epilogues(rig: &Rig, choice: Choice, case_with: impl Fn([Axis; 3]) -> Case) -> Result<()> {
    let offer = |setup: Setup| rig.offer(&setup, choice.split(Split::None)).map(drop);
    let nan = Distribution::constant(f64::NAN);
    let plain = case_with(SAME);
    // A strided gradient has pixels that no tap reaches, which the epilogue must not leave out.
    for case in [plain.clone(), case_with(SAME.map(|axis| Axis { stride: 4, ..axis }))] {
        offer(Case { alpha: 2.0, beta: 3.0, in_place: true, ..case.clone() }.into())?;
        offer(fused(case)?.into())?;
    }
    offer(Case { beta: 0.5, ..plain.clone() }.with_epilogue("silu_residual")?.into())?;
    offer(Setup::from(Case { in_place: true, ..plain.clone() }).with(Role::C, nan))?;
    offer(Setup::from(Case { alpha: 0.0, beta: 2.0, ..plain.clone() }).with(Role::A, nan).with(Role::B, nan))?;
    if plain.pass != ConvKind::Wgrad {
        offer(plain.clone().with_epilogue("bias_relu")?.into())?;
        let mut case = plain.clone().with_epilogue("gelu")?;
        case.epilogue.bias = Some(Bias { along: Along::Columns, dtype: DataType::F32 });
        offer(case.into())?;
    }
    [[1, 0, 0], [0, 2, 0], [0, 0, 1]]
        .into_iter()
        .try_for_each(|offsets| offer(fused(Case { offsets, ..plain.clone() })?.into()))
}

/// Everything that one kernel is held to.
pub fn check(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let subject = Subject::new(rig, kernel);
    subject.edges()?;
    subject.windows()?;
    subject.groups()?;
    epilogues(rig, subject.choice, |axes| subject.ragged(axes))?;
    subject.many_tiles()?;
    subject.splits()
}

/// Windows that hang over every edge of every tensor.
pub fn sanitize(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let subject = Subject::new(rig, kernel);
    let small = [Axis::new(2, 2, 1, 1), Axis::new(3, 2, 1, 1), Axis::new(5, 3, 2, 1)];
    for axes in [small, small.map(|axis| Axis { stride: 2, ..axis })] {
        subject.offer(subject.ragged(axes))?;
        subject.offer(fused(subject.case([2, 3, 5], axes))?)?;
    }
    let case = fused(subject.ragged(small))?.into();
    [Split::Serial(2), Split::Parallel(2)]
        .into_iter()
        .try_for_each(|it| rig.offer(&case, subject.choice.split(it)).map(drop))
}
