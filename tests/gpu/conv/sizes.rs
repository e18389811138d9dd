//! The sizes at which CUTLASS's unit tests check 2-D convolutions, on every kernel that takes them.

use falchion::DataType::{self, Bf16, F16, F32, Tf32};
use falchion::{Choice, ConvKind, ConvMode, Kind, Split};
use falchion_profiler::engine::conv::{Axis, Case};

use super::has_teams;
use crate::harness::{Result, Rig, Setup, Test};

/// n, h, w, c, k, r and s.
type Size = [u64; 7];

pub fn tests() -> Vec<Test> {
    let test = |pass, dtype| Test::new(format!("conv::sizes::{pass}_{dtype}"), move |rig| check(rig, pass, dtype));
    ConvKind::ALL.iter().flat_map(|&pass| [F16, Bf16, Tf32, F32].map(|dtype| test(pass, dtype))).collect()
}

fn check(rig: &Rig, pass: ConvKind, dtype: DataType) -> Result<()> {
    let a = u64::from(16 / dtype.bytes());
    let uneven = |[n, h, w, c, k, r, s]: Size, padding: [u64; 2], stride: [u64; 2]| {
        let axes = [Axis::new(h, r, padding[0], stride[0]), Axis::new(w, s, padding[1], stride[1])];
        Case::new(pass, dtype, [n, c, k], &axes)
    };
    let even = |(size, padding, stride): (Size, u64, u64)| uneven(size, [padding; 2], [stride; 2]);
    let altered = |case: Case, alter: &dyn Fn(Axis) -> Axis| Case {
        axes: case.axes.iter().copied().map(alter).collect(),
        ..case
    };

    let small = [[1, 1, 1, 1, 1], [1, 1, 8, 1, 3], [1, 7, 8, 3, 3], [1, 7, 9, 4, 4], [2, 7, 9, 5, 5]].into_iter();
    let small = small.chain([[3, 7, 9, 6, 5], [3, 7, 9, 6, 6], [3, 7, 9, 7, 7]]);
    let small = small.map(|[n, h, w, r, s]| even(([n, h, w, a, 8, r, s], 1, 1)));
    let one_sided = small.clone().map(|case| altered(case, &|axis| Axis { padding: [1, 0], ..axis }));
    let evens = [
        ([1, 11, 7, a, 8, 1, 1], 0, 2),
        ([1, 11, 7, a, 8, 3, 3], 1, 2),
        ([1, 13, 11, a, 8, 1, 1], 1, 2),
        ([1, 17, 19, a, 16, 2, 2], 1, 2),
        ([1, 23, 5, a, 16, 3, 3], 1, 2),
        ([1, 13, 17, 8, 24, 3, 3], 0, 2),
        ([1, 23, 21, 8, 24, 3, 3], 1, 3),
        ([1, 20, 24, 8, 40, 3, 3], 3, 3),
        ([1, 15, 19, 160, 224, 1, 1], 0, 1),
        ([1, 16, 16, 160, 224, 2, 3], 1, 1),
        ([1, 23, 21, 128, 224, 3, 3], 1, 1),
        ([1, 29, 37, 160, 224, 5, 5], 2, 1),
        ([1, 15, 19, 32 + a, 96, 3, 3], 1, 1),
        ([1, 16, 24, 64 + a, 96, 3, 3], 1, 1),
        ([32, 24, 32, 32, 32, 1, 2], 0, 1),
        ([1, 19, 37, 160, 224, 3, 3], 1, 2),
        ([1, 13, 16, 288, 160, 5, 5], 2, 2),
        ([1, 55, 51, 256, 512, 1, 1], 0, 2),
        ([1, 71, 80, 32, 64, 5, 5], 2, 2),
        ([1, 224, 224, 8, 64, 7, 7], 3, 2),
        ([1, 27, 23, 256, 512, 3, 3], 0, 3),
        ([3, 28, 28, 256, 256, 2, 2], 0, 2),
    ];
    let others = [
        uneven([1, 27, 31, 256, 512, 3, 3], [5, 7], [3, 4]),
        uneven([1, 27, 35, 256, 512, 7, 5], [11, 7], [3, 5]),
        uneven([1, 27, 27, 256, 512, 3, 3], [1, 1], [1, 2]),
        uneven([1, 27, 27, 256, 512, 3, 3], [1, 1], [2, 1]),
        uneven([1, 32, 32, 16, 32, 3, 3], [1, 1], [6, 2]),
        altered(even(([4, 4, 5, 128, 256, 3, 6], 0, 1)), &|axis| Axis { forced: Some(3), ..axis }),
        altered(even(([4, 2, 3, 256, 328, 3, 5], 1, 1)), &|axis| Axis { forced: Some(1), ..axis }),
    ];
    for case in small.chain(one_sided).chain(evens.map(even)).chain(others) {
        ConvMode::ALL.iter().try_for_each(|&mode| rig.everywhere(&Case { mode, ..case.clone() }.into()))?;
    }

    let sliced = Setup::from(Case { alpha: 2.0, beta: 2.0, ..even(([1, 17, 11, 288, 160, 3, 3], 1, 1)) });
    let splits_serially =
        |choice: &Choice| choice.kernel.is_none_or(|it| it.instance().kind == Kind::Conv2d && !has_teams(it));
    for choice in rig.choices(&*sliced.case).into_iter().filter(splits_serially) {
        rig.require(&sliced, choice.split(Split::None))?;
        for split in [2, 3, 4, 201].into_iter().flat_map(|slices| [Split::Serial(slices), Split::Parallel(slices)]) {
            // The dispatcher must find a kernel for each count that the sum is long enough for.
            match (choice.kernel, split) {
                (None, Split::Serial(..=4) | Split::Parallel(..=4)) => rig.require(&sliced, choice.split(split))?,
                _ => rig.offer(&sliced, choice.split(split))?,
            };
        }
    }
    Ok(())
}
