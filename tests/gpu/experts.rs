//! Expert layers: each grouped kernel's gathers, random routings, the parts of a layer, and graphs.

use falchion::cudarc::driver::sys;
use falchion::{
    Choice, Combine, DataType, Experts, Handle, Kernel, Kind, Layout, Matrix, MatrixMut, Moe, MoeGradient, Route,
    Scales, Shape, Split,
};
use falchion_profiler::engine::data::DataOptions;
use falchion_profiler::engine::experts::{Case, Routing};
use falchion_profiler::engine::gemm;
use falchion_profiler::engine::grouped::{self, Given};
use falchion_profiler::engine::measure::Accuracy;
use falchion_profiler::engine::verify::{Verdict, Verifier, VerifyOptions};
use fastrand::Rng;

use crate::calls::driver;
use crate::harness::tensor::{Tensor, small_integers};
use crate::harness::{Result, Rig, Setup, Test, all_selected, pick, seeded, size};
use crate::scaled::layer;

fn kernels() -> Vec<&'static Kernel> {
    all_selected().filter(|kernel| kernel.instance().kind == Kind::GroupedGemm).collect()
}

pub fn tests() -> Vec<Test> {
    if kernels().is_empty() {
        return Vec::new();
    }
    let mut all: Vec<_> =
        kernels().into_iter().map(|kernel| Test::of_kernel("experts::kernel", kernel, check_kernel)).collect();
    all.extend(seeded("experts::random", 10, check_random));
    all.extend([
        Test::new("experts::route", |rig| {
            route(rig, &[[0, 3, 4], [5, 0, 4], [9, 2, 0], [30_000, 8, 128], [4000, 3, 4096]])
        }),
        Test::new("experts::wide_experts_copy_their_rows", wide_experts_copy_their_rows),
        Test::new("experts::combine", combine),
        Test::new("experts::one_graph_follows_any_routing", one_graph_follows_any_routing),
        Test::new("experts::gradients", gradients),
        Test::new("sanitizer::experts::route", |rig| route(rig, &[[1, 8, 128], [77, 3, 5], [700, 7, 33]])),
        Test::new("sanitizer::experts::combine", combine),
        Test::new("sanitizer::experts::gradients", gradients),
    ]);
    all.extend(kernels().into_iter().map(|kernel| Test::of_kernel("sanitizer::experts::layer", kernel, sanitize)));
    all
}

/// A layer that `kernel` can run, if it is not for plain fp8.
fn layer_of(kernel: &Kernel, [tokens, hidden, width, experts, top_k]: [u64; 5], words: &str) -> Result<Option<Case>> {
    let mut product = layer(kernel, [tokens, 2 * width, hidden]).0.with_epilogue(words)?;
    product.scales = product.scales.map(|_| Scales::Squares.into());
    let is_layer = product.a.dtype.bytes() == 2 || product.scales.is_some();
    Ok(is_layer.then_some(Case { product, experts, top_k, routing: Routing::default(), saves: false }))
}

fn check_kernel(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let (pinned, [m, n, k]) = (Choice::default().kernel(kernel), layer(kernel, [0; 3]).1);
    let long = layer(kernel, [0, n + 48, k * u64::from(kernel.instance().stages + 1) + 48]).0;
    let odd = gemm::Case { k: k + 5, ..long.clone() };
    let ragged = vec![0, m + 1, 1, 0, m - 1, 3 * m + 7, m, 2];
    let variants =
        [(long.clone(), 333), (odd.clone(), 7), (gemm::Case { a: odd.a.transposed(), ..odd }, 40), (long.clone(), 0)];
    for ((product, height), split) in variants.into_iter().zip([Split::None, Split::Serial(2)].into_iter().cycle()) {
        let case = grouped::Case::stacked(product, ragged.clone(), Given::DeviceEnds).gathering(Some(height));
        rig.require(&case.into(), pinned.split(split))?;
    }
    // Several tiles for each block.
    let many = gemm::Case { n: 6 * n, k, ..long };
    rig.require(
        &grouped::Case::stacked(many, vec![20 * m + 3, 5, 19 * m], Given::Counts).gathering(Some(999)).into(),
        pinned.max_sms(4),
    )?;

    let Some(case) = layer_of(kernel, [m + 5, 320, 192, 5, 3], "bias_swiglu")? else { return Ok(()) };
    let [first, second] = [(); 2].map(|()| rig.require(&Setup::normal(case.clone()), pinned));
    rig.ensure_same_bits([first?, second?], "a repeat gives other bits")
}

fn sanitize(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    rig.place_exactly();
    let (m, depth) = (layer(kernel, [0; 3]).1[0], u64::from(kernel.instance().tile.k * (kernel.instance().stages + 1)));
    for (sizes, saves) in [([m + 1, depth + 16, 64, 3, 2], false), ([3, 21, 19, 2, 3], true)] {
        let Some(case) = layer_of(kernel, sizes, "bias_swiglu")? else { continue };
        let routing = Routing { strays: 0.2, ..case.routing };
        rig.require(
            &Setup::normal(Case { routing, saves, ..case }),
            Choice::default().kernel(kernel).split(Split::None),
        )?;
    }
    rig.forget_operands();
    Ok(())
}

fn wide_experts_copy_their_rows(rig: &Rig) -> Result<()> {
    let Some(kernel) =
        kernels().into_iter().find(|it| it.instance().types.a.bytes() == 2 && it.instance().weights.is_none())
    else {
        return Ok(());
    };
    let layer = layer_of(kernel, [400, 72, 2050, 3, 2], "bias_swiglu")?.expect("it has 16 bits");
    let routing = Routing { strays: 0.2, ..layer.routing };
    [false, true].into_iter().try_for_each(|saves| {
        rig.require(&Setup::normal(Case { routing, saves, ..layer.clone() }), Choice::default()).map(drop)
    })
}

/// Fifty routings, each against plain loops in f64 on the host.
fn check_random(rig: &Rig, seed: u64) -> Result<()> {
    let (rng, kernels) = (&mut Rng::with_seed(seed), kernels());
    let mut left = 50;
    for _ in 0..1000 {
        // The many packings would crowd out the other kernels.
        let is_packed = rng.u8(..4) == 0;
        let Some(&kernel) = rng.choice(&kernels).filter(|it| it.instance().weights.is_some() == is_packed) else {
            continue;
        };
        let experts = pick(rng, [1, 2, 8, 33, 128]);
        let sizes = [size(rng, 64), size(rng, 200), size(rng, 100), experts, rng.u64(1..=8)];
        let words = pick(rng, ["swiglu", "bias_swiglu", "geglu_interleaved", "bias_geglu_erf"]);
        let Some(case) = layer_of(kernel, sizes, words)?.filter(|_| left > 0 && rig.runs_here(kernel)) else {
            continue;
        };
        // With the greatest skew and repeats, one expert gets every token.
        let (skew, strays) = (pick(rng, [0.0, 0.7, 3.0, 100.0]), pick(rng, [0.0, 0.0, 0.1, 0.9, 1.0]));
        let routing = Routing { seed: rng.u64(..), skew, repeats: rng.bool(), strays };
        let case = Case { routing, saves: rng.u8(..4) == 0, ..case };
        let bench = rig.session.prepare(&case, &DataOptions { copies: Some(1), ..DataOptions::default() })?;
        let (contender, plan) =
            bench.falchion(if rng.bool() { Choice::default().kernel(kernel) } else { Choice::default() })?;
        if rig.announce(&case, &plan) {
            assert_eq!(contender.accuracy, Accuracy::Strict);
            let verify =
                |verifier| bench.verify(&contender, &VerifyOptions { verifiers: vec![verifier], ..Default::default() });
            let [on_host, on_device] = [verify(Verifier::Host)?, verify(Verifier::Device)?];
            [&on_host, &on_device].into_iter().for_each(|found| rig.ensure(found.verdict() == Verdict::Passed, found));
            rig.ensure(on_host.fingerprint == on_device.fingerprint, "a repeat gives other bits");
        }
        left -= 1;
    }
    Ok(())
}

fn row(rows: usize, columns: usize) -> Shape {
    Shape::new(rows, columns, Layout::Row)
}

/// Some are out of range on either side.
fn random_ids(rng: &mut Rng, count: usize, experts: usize) -> Vec<f64> {
    (0..count).map(|_| rng.i32(-1..=experts as i32).into()).collect()
}

/// Each size is tokens, top_k and experts.
fn route(rig: &Rig, sizes: &[[usize; 3]]) -> Result<()> {
    for &[tokens, top_k, experts] in sizes {
        let ids = random_ids(&mut Rng::with_seed(1), tokens * top_k, experts);
        let mut order: Vec<_> = (0..ids.len()).filter(|&slot| (0.0..experts as f64).contains(&ids[slot])).collect();
        order.sort_by_key(|&slot| ids[slot] as usize);
        let ends: Vec<_> =
            (0..experts).map(|expert| order.partition_point(|&slot| ids[slot] <= expert as f64) as f64).collect();
        let (mut picked, mut places) = (vec![-1.0; ids.len()], vec![-1.0; ids.len()]);
        order
            .iter()
            .zip(0..)
            .for_each(|(&slot, place)| (picked[place], places[slot]) = ((slot / top_k) as f64, place as f64));

        let given = Tensor::new(rig, DataType::S32, &ids)?;
        let blank = |length| Tensor::blank(rig, DataType::S32, length);
        let mut found = [blank(experts)?, blank(ids.len())?, blank(ids.len())?];
        let [of_ends, of_tokens, of_places] = &mut found;
        let (own_ends, own_tokens) = (of_ends.view_mut(row(1, experts)), of_tokens.view_mut(row(ids.len(), 1)));
        let route =
            Route::new(given.view(row(tokens, top_k)), own_ends, own_tokens, of_places.view_mut(row(tokens, top_k)));
        let ran = rig.run(format_args!("routing {tokens} x {top_k} among {experts}"), &route)?.is_some();
        drop(route);
        found
            .iter()
            .zip([ends, picked, places])
            .filter(|_| ran)
            .try_for_each(|(found, wanted)| found.ensure(rig, &wanted))?;
    }
    Ok(())
}

/// A choice of no row adds nothing, even with a weight that is NaN.
fn combine(rig: &Rig) -> Result<()> {
    const ROWS: usize = 23;
    for (dtype, of_weights, [tokens, top_k, n]) in [
        (DataType::Bf16, DataType::F32, [70, 11, 264]),
        (DataType::F16, DataType::F16, [5, 3, 13]),
        (DataType::F16, DataType::F32, [2, 0, 8]),
    ] {
        let (places, values) =
            (random_ids(&mut Rng::with_seed(2), tokens * top_k, ROWS), small_integers(dtype, 3, ROWS * n));
        let exists = |slot: &usize| (0.0..ROWS as f64).contains(&places[*slot]);
        let weights: Vec<_> =
            (0..places.len()).map(|slot| if exists(&slot) { (slot % 7) as f64 / 4.0 } else { f64::NAN }).collect();
        let sum = |at: usize| {
            let slots = (at / n * top_k..(at / n + 1) * top_k).filter(exists);
            slots.map(|slot| weights[slot] * values[places[slot] as usize * n + at % n]).sum()
        };
        let (rows, given) = (Tensor::new(rig, dtype, &values)?, Tensor::new(rig, DataType::S32, &places)?);
        let (factors, mut y) = (Tensor::new(rig, of_weights, &weights)?, Tensor::blank(rig, dtype, tokens * n)?);
        let combine = Combine::new(rows.view(row(ROWS, n)), given.view(row(tokens, top_k)), y.view_mut(row(tokens, n)));
        if rig
            .run(
                format_args!("combining {tokens} x {top_k} rows of {n}"),
                &combine.weights(factors.view(row(tokens, top_k))),
            )?
            .is_some()
        {
            y.ensure(rig, &(0..tokens * n).map(sum).collect::<Vec<_>>())?;
        }
    }
    Ok(())
}

/// A small layer with a ReLU gate, in which every number is a whole one that bf16 holds.
struct Exact {
    sizes: [usize; 5],
    /// x, gate_up, down, their two biases, the weights and dy.
    values: [Vec<f64>; 7],
}

impl Exact {
    fn new(sizes: [usize; 5]) -> Self {
        let thin = |seed, length| {
            let [values, kept] = [seed, seed + 100].map(|seed| small_integers(DataType::Bf16, seed, length));
            values.into_iter().zip(kept).map(|(value, kept)| value * kept).collect()
        };
        let (mut seed, lengths) = (0, Self::shapes(sizes).map(|[count, rows, columns]| count * rows * columns));
        Self { sizes, values: lengths.map(|length| (seed += 1, thin(seed, length)).1) }
    }

    fn shapes([tokens, hidden, width, experts, top_k]: [usize; 5]) -> [[usize; 3]; 7] {
        let [gate_up, down] = [[experts, 2 * width, hidden], [experts, hidden, width]];
        [
            [1, tokens, hidden],
            gate_up,
            down,
            [experts, 1, 2 * width],
            [experts, 1, hidden],
            [1, tokens, top_k],
            [1, tokens, hidden],
        ]
    }

    fn shape(&self, index: usize) -> Shape {
        let [count, rows, columns] = Self::shapes(self.sizes)[index];
        row(rows, columns).batched(count, rows * columns)
    }

    /// The gradients of its first six values, and then y.
    fn solve(&self, ids: &[f64]) -> [Vec<f64>; 7] {
        let ([_, hidden, width, experts, top_k], [x, gate_up, down, first_bias, second_bias, weights, dy]) =
            (self.sizes, &self.values);
        let mut all = self.values.each_ref().map(|values| vec![0.0; values.len()]);
        for (slot, &id) in ids.iter().enumerate().filter(|(_, id)| (0.0..experts as f64).contains(id)) {
            let (token, expert, weight) = (slot / top_k * hidden, id as usize, weights[slot]);
            let line = |unit: usize| expert * 2 * width + unit;
            let sum = |unit| {
                first_bias[line(unit)]
                    + (0..hidden).map(|i| x[token + i] * gate_up[line(unit) * hidden + i]).sum::<f64>()
            };
            for i in 0..hidden {
                all[6][token + i] += weight * second_bias[expert * hidden + i];
                all[5][slot] += dy[token + i] * second_bias[expert * hidden + i];
                all[4][expert * hidden + i] += weight * dy[token + i];
            }
            for unit in 0..width {
                let (gate, up, at) = (sum(unit).max(0.0), sum(width + unit), |i| (expert * hidden + i) * width + unit);
                let given: f64 = (0..hidden).map(|i| dy[token + i] * down[at(i)]).sum();
                all[5][slot] += given * gate * up;
                for (unit, slope) in [(unit, gate.min(1.0) * up), (width + unit, gate)] {
                    all[3][line(unit)] += weight * given * slope;
                    for i in 0..hidden {
                        all[0][token + i] += weight * given * slope * gate_up[line(unit) * hidden + i];
                        all[1][line(unit) * hidden + i] += weight * given * slope * x[token + i];
                    }
                }
                for i in 0..hidden {
                    all[6][token + i] += weight * gate * up * down[at(i)];
                    all[2][at(i)] += weight * gate * up * dy[token + i];
                }
            }
        }
        all
    }
}

fn experts_of<'a>([gate_up, down, first, second]: [Matrix<'a>; 4]) -> Experts<'a> {
    let experts = Experts::new(gate_up, down).gate_up_bias(first).down_bias(second);
    experts.gated(falchion::Activation::Relu, falchion::Pairing::Halves)
}

fn gradients(rig: &Rig) -> Result<()> {
    for sizes @ [tokens, _, width, experts, top_k] in [[40, 24, 16, 5, 3], [7, 13, 11, 3, 2], [0, 8, 8, 2, 2]] {
        let (exact, ids) = (Exact::new(sizes), random_ids(&mut Rng::with_seed(4), tokens * top_k, experts));
        let dtype = |index| if index == 5 { DataType::F32 } else { DataType::Bf16 };
        let inputs =
            (0..7).map(|index| Tensor::new(rig, dtype(index), &exact.values[index])).collect::<Result<Vec<_>>>()?;
        let mut outputs = (0..7)
            .map(|index| Tensor::blank(rig, dtype(index), exact.values[index].len()))
            .collect::<Result<Vec<_>>>()?;
        let (given, of_saved) = (Tensor::new(rig, DataType::S32, &ids)?, row(ids.len(), 2 * width));
        let mut saved = Tensor::blank(rig, DataType::Bf16, ids.len() * 2 * width)?;

        let [x, gate_up, down, first, second, weights, dy] =
            std::array::from_fn(|index| inputs[index].view(exact.shape(index)));
        let views: Vec<_> =
            outputs.iter_mut().zip(0..).map(|(output, index)| output.view_mut(exact.shape(index))).collect();
        let [of_x, of_gate_up, of_down, of_first, of_second, of_weights, y] =
            views.try_into().expect("there are seven");
        let (own, picks) = (experts_of([gate_up, down, first, second]), given.view(row(tokens, top_k)));
        let forward =
            Moe::new(x.clone(), own.clone(), picks.clone(), weights.clone(), y).save(saved.view_mut(of_saved));
        let ran = rig.run(format_args!("a layer of {sizes:?}"), &forward)?.is_some();
        drop(forward);
        let backward =
            MoeGradient::new(x, own, picks, weights, saved.view(of_saved), dy).of_x(of_x).of_topk_weights(of_weights);
        let backward =
            backward.of_gate_up(of_gate_up).of_down(of_down).of_gate_up_bias(of_first).of_down_bias(of_second);
        let ran = ran && rig.run(format_args!("the gradients of {sizes:?}"), &backward)?.is_some();
        drop(backward);
        outputs
            .iter()
            .zip(exact.solve(&ids))
            .filter(|_| ran)
            .try_for_each(|(found, wanted)| found.ensure(rig, &wanted))?;
    }
    Ok(())
}

fn one_graph_follows_any_routing(rig: &Rig) -> Result<()> {
    let sizes @ [tokens, hidden, _, experts, top_k] = [300, 24, 16, 9, 2];
    let (exact, stream) = (Exact::new(sizes), &rig.session.gpu().stream().context().new_stream().map_err(driver)?);
    let upload = |values: &Vec<f64>| {
        stream.clone_htod(&values.iter().map(|&it| falchion::half::bf16::from_f64(it)).collect::<Vec<_>>())
    };
    let inputs = exact.values.iter().map(upload).collect::<std::result::Result<Vec<_>, _>>().map_err(driver)?;
    let (mut ids, mut y) =
        (stream.alloc_zeros::<i32>(tokens * top_k).map_err(driver)?, upload(&exact.values[0]).map_err(driver)?);

    let [x, gate_up, down, first, second, weights] =
        std::array::from_fn(|index| Matrix::new(stream, &inputs[index], exact.shape(index)));
    let (picks, result) =
        (Matrix::new(stream, &ids, row(tokens, top_k)), MatrixMut::new(stream, &mut y, row(tokens, hidden)));
    let (layer, handle) =
        (Moe::new(x, experts_of([gate_up, down, first, second]), picks, weights, result), Handle::new(stream)?);
    if !handle.plan(&layer).is_ok_and(|plan| rig.announce("a captured layer", &plan)) {
        return Ok(());
    }
    stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).map_err(driver)?;
    let enqueued = handle.run(&layer);
    let graph = stream.end_capture(sys::CUgraphInstantiate_flags(0)).map_err(driver)?.expect("it has launches");
    enqueued?;
    drop((layer, handle));

    let rng = &mut Rng::with_seed(5);
    let slots = tokens * top_k;
    for trial in [random_ids(rng, slots, experts), vec![3.0; slots], vec![-1.0; slots], random_ids(rng, slots, 2)] {
        stream.memcpy_htod(&trial.iter().map(|&id| id as i32).collect::<Vec<_>>(), &mut ids).map_err(driver)?;
        graph.launch().map_err(driver)?;
        let found = stream.clone_dtoh(&y).map_err(driver)?;
        rig.ensure(
            found.iter().map(|value| value.to_f64()).eq(exact.solve(&trial)[6].clone()),
            "a replay ignores the new routing",
        );
    }
    Ok(())
}
