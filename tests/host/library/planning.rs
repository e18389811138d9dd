//! Planning answers any shapes, strides, choices and limits with a plan or an error.

use falchion::{
    Choice, Device, Dispatcher, Error, Gemm, Kernel, Kind, Layout, Matrix, MatrixMut, Raster, Shape, Split,
};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use super::seeded;

/// Near a power of two below 2^bits, or anywhere under one.
fn magnitude(bits: u32) -> impl Strategy<Value = u64> {
    (0..bits, any::<u64>(), 0..4_u64).prop_map(|(log, noise, kind)| match kind {
        0 => noise >> (63 - log),
        _ => (1 << log) + kind - 2,
    })
}

pub fn size() -> impl Strategy<Value = usize> {
    let extremes = select(&[0, 1, 2_000_000_000, 2_000_000_001, u64::MAX][..]);
    prop_oneof![6 => magnitude(14), 3 => magnitude(32), 1 => extremes].prop_map(|size| size as usize)
}

fn count() -> impl Strategy<Value = u32> {
    prop_oneof![6 => magnitude(8), 2 => magnitude(32), 1 => Just(u32::MAX.into())].prop_map(|count| count as u32)
}

pub fn kernel() -> impl Strategy<Value = &'static Kernel> {
    select(falchion::kernels().iter().filter(|kernel| kernel.instance().kind == Kind::Gemm).collect::<Vec<_>>())
}

/// Everything but the kernel.
pub fn choice(count: BoxedStrategy<u32>) -> impl Strategy<Value = Choice> {
    let slices = [Split::Serial, Split::Parallel].map(|split| count.clone().prop_map(split));
    let split = prop_oneof![Just(Split::None), Just(Split::Stream), slices[0].clone(), slices[1].clone()];
    let max_sms = option::weighted(0.2, 8..200_u32);
    (option::weighted(0.8, split), option::of(select(Raster::ALL)), option::of(count), max_sms).prop_map(|parts| {
        let mut choice = Choice::default();
        (choice.split, choice.raster, choice.band, choice.max_sms) = parts;
        choice
    })
}

fn device() -> impl Strategy<Value = Device> {
    let rarely = || option::weighted(0.1, count());
    (select(&[90, 90, 90, 90, 90, 80, 120, 0, u32::MAX][..]), proptest::array::uniform10(rarely())).prop_map(
        |(
            compute_capability,
            [multiprocessors, per_block, per_sm, l2, clock, memory, driver, threads, blocks, registers],
        )| {
            let mut device = Device::h100();
            device.compute_capability = compute_capability;
            device.multiprocessors = multiprocessors.unwrap_or(device.multiprocessors);
            device.smem_bytes_per_block = per_block.unwrap_or(device.smem_bytes_per_block);
            device.smem_bytes_per_sm = per_sm.unwrap_or(device.smem_bytes_per_sm);
            device.l2_bytes = l2.map_or(device.l2_bytes, |bytes| u64::from(bytes) * u64::from(bytes));
            device.clock_mhz = clock.unwrap_or(device.clock_mhz);
            device.memory_gb_per_s = memory.unwrap_or(device.memory_gb_per_s);
            device.threads_per_sm = threads.unwrap_or(device.threads_per_sm);
            device.blocks_per_sm = blocks.unwrap_or(device.blocks_per_sm);
            device.registers_per_sm = registers.unwrap_or(device.registers_per_sm);
            device.driver_version = driver;
            device
        },
    )
}

#[derive(Clone, Copy, Debug)]
struct Strides {
    is_transposed: bool,
    padding: usize,
    /// `None` if the matrices are packed.
    batch_stride: Option<usize>,
    /// Elements between an aligned address and the first.
    offset: u64,
}

fn strides() -> impl Strategy<Value = Strides> {
    let padding = prop_oneof![6 => Just(0), 3 => 0..20_usize, 1 => size()];
    (prop::bool::weighted(0.15), padding, option::weighted(0.2, size()), select(&[0, 0, 0, 1, 2, 4][..])).prop_map(
        |(is_transposed, padding, batch_stride, offset)| Strides { is_transposed, padding, batch_stride, offset },
    )
}

impl Strides {
    fn shape(self, rows: usize, columns: usize, layout: Layout, batch_count: usize) -> Shape {
        let layout = if self.is_transposed { layout.transposed() } else { layout };
        let (length, lines) = if layout == Layout::Row { (columns, rows) } else { (rows, columns) };
        let pitch = length.wrapping_add(self.padding);
        let batch_stride = self.batch_stride.unwrap_or(pitch.saturating_mul(lines));
        Shape::new(rows, columns, layout).leading_dimension(pitch).batched(batch_count, batch_stride)
    }
}

#[expect(unsafe_code, reason = "only raw views can be misaligned at will")]
fn problem(kernel: &Kernel, [m, n, k]: [usize; 3], batch_count: usize, abd: [Strides; 3]) -> Gemm<'static> {
    let (types, layouts) = (kernel.instance().types, kernel.instance().layouts);
    let [a, b, d] =
        [(0, types.a), (1, types.b), (2, types.d)].map(|(i, dtype)| abd[i].offset * u64::from(dtype.bytes()));
    // SAFETY: the views are planned with, and never run.
    unsafe {
        Gemm::new(
            Matrix::from_raw(a, types.a, abd[0].shape(m, k, layouts.a, batch_count)),
            Matrix::from_raw(b, types.b, abd[1].shape(k, n, layouts.b, batch_count)),
            MatrixMut::from_raw(d, types.d, abd[2].shape(m, n, layouts.d, batch_count)),
        )
    }
    .precision(kernel.precision())
}

proptest! {
    #![proptest_config(seeded(4000))]

    #[test]
    fn planning_never_panics_and_a_plan_can_be_pinned(
        kernel in kernel(),
        sizes in proptest::array::uniform3(size()),
        batch_count in prop_oneof![3 => Just(1), 1 => size()],
        strides in proptest::array::uniform3(strides()),
        choice in choice(count().boxed()),
        is_pinned in prop::bool::weighted(0.7),
        beta in select(&[0.0, 1.0][..]),
        device in device(),
    ) {
        let dispatcher = Dispatcher::new(device);
        let with = |choice| problem(kernel, sizes, batch_count, strides).accumulate(beta).choice(choice);
        match dispatcher.plan(&with(if is_pinned { choice.kernel(kernel) } else { choice })) {
            Ok(plan) => {
                prop_assert!(plan.to_string().starts_with(plan.kernel().name()));
                prop_assert!(plan.predicted_us().is_finite() && plan.predicted_us() >= 0.0, "{plan}");
                let again = dispatcher.plan(&with(plan.choice())).unwrap();
                prop_assert_eq!(again.choice(), plan.choice());
                prop_assert_eq!((again.schedule(), again.workspace_bytes()), (plan.schedule(), plan.workspace_bytes()));
            }
            Err(error) => prop_assert!(matches!(error, Error::InvalidArgument { .. } | Error::Unsupported(_)), "{error}"),
        }
    }

    #[test]
    fn a_kernel_takes_its_own_layouts_at_any_size_and_alignment(
        kernel in kernel(),
        sizes in proptest::array::uniform3(magnitude(14).prop_map(|size| size as usize)),
        batch_count in 0..4_usize,
        skews in proptest::array::uniform3((0..20_usize, 0..8_u64)),
    ) {
        let strides = skews.map(|(padding, offset)| Strides { is_transposed: false, padding, batch_stride: None, offset });
        let pinned = problem(kernel, sizes, batch_count, strides).choice(Choice::default().kernel(kernel));
        let plan = super::h100().plan(&pinned);
        prop_assert!(plan.is_ok(), "{plan:?}");
    }

    #[test]
    fn cutting_views_never_panics(
        [rows, columns, batch_count] in proptest::array::uniform3(size()),
        strides in strides(),
        [top, bottom, left, right] in proptest::array::uniform4(size()),
    ) {
        let shape = strides.shape(rows, columns, Layout::Row, batch_count);
        if super::input(shape).block(top..bottom, left..right).is_ok() {
            prop_assert!(top <= bottom && bottom <= rows && left <= right && right <= columns);
        }
        prop_assert!(super::output(shape).split_at_row(top).is_err() || top <= rows);
        prop_assert!(super::output(shape).split_at_column(left).is_err() || left <= columns);
    }
}

proptest! {
    #![proptest_config(seeded(1500))]

    /// The dispatcher skips kernels by their floors, which must therefore never exceed the model's times.
    #[test]
    fn the_pick_leads_the_full_ranking(
        kernel in kernel(),
        sizes in proptest::array::uniform3((0.0..15.0_f64, select(&[1, 8, 8, 64][..]))),
        batch_count in prop_oneof![4 => Just(1), 1 => 2..5000_usize],
        strides in proptest::array::uniform3(strides()),
        beta in select(&[0.0, 1.0][..]),
        device in prop_oneof![3 => Just(Device::h100()), 1 => Just(Device::a100()), 1 => device()],
    ) {
        let sizes = sizes.map(|(log, step)| (log.exp2() as usize).next_multiple_of(step));
        let (dispatcher, gemm) = (Dispatcher::new(device), problem(kernel, sizes, batch_count, strides).accumulate(beta));
        let leader = dispatcher.candidates(&gemm).ok().and_then(|ranked| ranked[0].plans().first().cloned());
        prop_assert_eq!(dispatcher.plan(&gemm).ok().map(|plan| plan.to_string()), leader.map(|plan| plan.to_string()));
    }

    #[test]
    fn a_cap_on_multiprocessors_is_one_on_blocks(
        kernel in kernel(),
        sizes in proptest::array::uniform3(1..20_000_usize),
        most in 1..132_u32,
    ) {
        let plan = super::h100().plan(&super::gemm_for(kernel, sizes, 1).choice(Choice::default().max_sms(most)));
        if most >= 8 || plan.is_ok() {
            let plan = plan.unwrap();
            prop_assert!(plan.grid() <= most && plan.choice().max_sms == Some(most), "{plan}");
        }
    }
}

#[test]
fn a_cap_that_cannot_be_met_says_why() {
    let capped = |choice: Choice, most| super::h100().plan(&super::gemm(4096, 4096, 4096).choice(choice.max_sms(most)));
    super::assert_mentions(&capped(Choice::default(), 0).unwrap_err(), &["max_sms", "at least one"]);
    let clustered = Choice::default().kernel(super::bf16_kernel());
    super::assert_mentions(&capped(clustered, 1).unwrap_err(), &["raise max_sms"]);
    assert_eq!(capped(Choice::default(), 1).unwrap().grid(), 1);
}

#[test]
fn long_launches_do_not_count_on_every_multiprocessor() {
    let schedule = |gemm| super::h100().plan(&gemm).unwrap().schedule().unwrap();
    assert_eq!([4096, 1024].map(|side| schedule(super::gemm(side, side, side)).1.steals), [1, 0]);
    let dgemm = falchion::kernels().iter().find(|kernel| kernel.name().starts_with("dgemm")).unwrap();
    let (blocks, rounds) = schedule(super::gemm_for(dgemm, [8192; 3], 1));
    assert!(blocks >= rounds.items, "{blocks} blocks for {} items", rounds.items);
}
