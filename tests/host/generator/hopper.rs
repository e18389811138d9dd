//! The wgmma family, and the rules that all families share.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use falchion::__private::tma::{OperandBoxes, Staging};
use falchion::{Instance, Schedule};
use falchion_generator::__private::Compiled;
use falchion_generator::Spec;
use fastrand::Rng;

use super::{Project, assert_mentions, parse, ptx, refusal, rendered};

const SMEM_BYTES_PER_BLOCK: u32 = 227 << 10;
const REGISTERS_PER_SM: u32 = 1 << 16;

fn spec(entries: &[&str]) -> String {
    super::entries("arch: sm_90a, types: {a: bf16}, tile: 128x128x64", entries)
}

/// Each rule, keys that break it, and the same keys after the way out that its refusal offers.
const RULES: &[(&str, &str, &str)] = &[
    ("tile size", "tile: 2048x64x64", "tile: 128x128x64"),
    ("warp count", "warps: 8x8", "warps: auto"),
    ("cluster size", "cluster: 4x4", "cluster: 1x1"),
    ("cluster size", "arch: sm_80, cluster: 2x1", "arch: sm_80, cluster: 1x1"),
    ("stage count", "stages: 1", "stages: 2"),
    ("stage count", "tile: 64x16x16, stages: 33", "tile: 64x16x16, stages: 32"),
    ("shared memory", "stages: 8", "stages: auto"),
    ("shared memory", "stages: 7", "stages: 6"),
    ("operand types", "types: {a: s32}", "types: {a: s8}"),
    ("operand types", "types: {a: bf16, b: f16}", "types: {a: bf16, b: bf16}"),
    ("accumulator type", "types: {a: bf16, accum: f16}", "types: {a: bf16, accum: f32}"),
    ("output type", "types: {a: bf16, d: s8}", "types: {a: bf16, d: e4m3}"),
    ("output type", "arch: sm_80, types: {a: bf16, d: e4m3}", "arch: sm_80, types: {a: bf16, d: f32}"),
    ("fast accumulation", "accumulation: fast", "accumulation: fast, types: {a: e5m2}"),
    (
        "integer epilogue",
        "types: {a: s8}, epilogue: {name: twice, expression: 2 * acc}",
        "types: {a: s8, d: f32}, epilogue: {name: twice, expression: 2 * acc}",
    ),
    ("wgmma architecture", "family: wgmma, arch: sm_80", "family: mma, arch: sm_80"),
    ("wgmma types", "family: wgmma, types: {a: f32}, tile: 64x64x16", "types: {a: f32}, tile: 64x64x16"),
    ("wgmma layouts", "types: {a: s8}, layouts: {a: row, b: row}", "types: {a: s8}, layouts: {a: row, b: column}"),
    ("tile height", "tile: 96x128x64", "tile: 128x128x64"),
    ("tile width", "tile: 64x264x64", "tile: 64x256x64"),
    ("tile width", "tile: 64x24x64, layouts: {a: row, b: row}", "tile: 64x32x64, layouts: {a: row, b: row}"),
    ("tile width", "tile: 64x40x64, types: {a: s8}", "tile: 64x48x64, types: {a: s8}"),
    ("tile depth", "tile: 64x64x24", "tile: 64x64x32"),
    ("wgmma warps", "family: wgmma, warps: 2x2", "warps: 8x1"),
    ("wgmma warps", "warps: 8x1, schedule: pingpong", "warps: 4x1, schedule: pingpong"),
    ("registers", "tile: 256x256x32", "tile: 128x256x32"),
    ("registers", "tile: 192x208x64", "tile: 192x200x64"),
    (
        "registers",
        "tile: 192x200x8, types: {a: tf32}, layouts: {a: column, b: column}",
        "tile: 192x192x8, types: {a: tf32}, layouts: {a: column, b: column}",
    ),
    ("cluster depth", "cluster: 1x1x2, schedule: pingpong", "cluster: 1x1, schedule: pingpong"),
    ("multicast share", "tile: 64x24x64, cluster: 2x1", "tile: 64x32x64, cluster: 2x1"),
    ("box size", "tile: 384x32x32", "tile: 256x32x32"),
    ("store width", "tile: 64x8x64, types: {a: bf16, d: e4m3}", "tile: 64x16x64, types: {a: bf16, d: e4m3}"),
];

#[test]
fn each_rule_refuses_by_name_and_its_way_out_is_accepted() {
    for (rule, broken, mended) in RULES {
        assert_mentions(&refusal(&spec(&[broken])), &[&format!(": kernels[0]: {rule}: ")]);
        assert_eq!(parse(&spec(&[mended])).instances().len(), 1, "{mended}");
    }
}

#[test]
fn refusals_give_the_need_the_limit_and_a_way_out() {
    let refusals: Vec<_> = RULES.iter().map(|(_, broken, _)| refusal(&spec(&[broken]))).collect();
    insta::assert_snapshot!(refusals.join("\n"));
}

#[test]
fn wgmma_renders() {
    let parts = ["ptx/wgmma", "loader/", "mainloop/", "epilogue/stag", "kernel/"];
    insta::assert_snapshot!(rendered(&spec(&["cluster: 2x1, schedule: pingpong"]), &parts));
}

#[test]
fn kernels_use_hoppers_instructions() {
    let plain = ptx(&spec(&["tile: 64x32x64, stages: 2"]));
    let load = "cp.async.bulk.tensor.3d.shared::cluster.global";
    let store = "cp.async.bulk.tensor.3d.global.shared::cta";
    assert_mentions(&plain, &["wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16", load, store]);
    assert_mentions(&plain, &["griddepcontrol.wait", "griddepcontrol.launch_dependents"]);
    assert!(!plain.contains("multicast") && !plain.contains("setmaxnreg"));

    let cases: [(&str, &[&str]); 6] = [
        ("tile: 128x256x64, cluster: 2x1", &["m64n256k16.f32.bf16.bf16", ".multicast::cluster", "setmaxnreg.inc"]),
        ("tile: 64x32x64, types: {a: f16, accum: f16}", &["m64n32k16.f16.f16.f16"]),
        ("tile: 64x32x32, types: {a: tf32}", &["m64n32k8.f32.tf32.tf32"]),
        ("tile: 64x32x32, types: {a: tf32}, layouts: {a: column, b: column}", &["m64n32k8.f32.tf32.tf32"]),
        ("tile: 64x32x128, types: {a: e4m3, b: e5m2}", &["m64n32k32.f32.e4m3.e5m2"]),
        ("tile: 64x32x128, types: {a: u8, b: s8}, cluster: 1x1x2", &["m64n32k32.s32.u8.s8", "st.async"]),
    ];
    for (keys, instructions) in cases {
        assert_mentions(&ptx(&spec(&[keys])), instructions);
    }
}

#[test]
fn ptx_is_embedded_only_where_a_gpu_could_load_it() {
    let text = spec(&["tile: 64x32x64, stages: 2", "arch: sm_80, tile: 32x32x32, stages: 3"]);
    let compiled = Compiled::new(parse(&text).instances()).unwrap();
    let jit = compiled.kernels().flat_map(|kernel| kernel.binaries.map(|binary| (kernel.instance.arch, binary.ptx)));
    let built = falchion::kernels().iter().map(|kernel| (kernel.instance().arch, kernel.binary().ptx));
    let found: BTreeSet<_> = jit.chain(built).map(|(arch, ptx)| (arch.name(), !ptx.is_empty())).collect();
    assert_eq!(found, [("sm_80", true), ("sm_90a", false)].into());
}

/// Keys that are mostly sensible one by one, so that a fair share of their combinations is legal.
fn draw(rng: &mut Rng) -> String {
    let mut pick = |words: &'static str| rng.choice(words.split(' ').collect::<Vec<_>>()).unwrap();
    let [a, b, d] = ["row row row column", "column column column row", "row column"].map(&mut pick);
    let types =
        pick("a:bf16 a:f16 a:f16,accum:f16 a:bf16,d:f32 a:f16,d:e5m2 a:tf32 a:e4m3 a:e5m2,d:e4m3 a:s8 a:u8,d:s8");
    let m = pick("64 64 64 64 128 128 128 128 192 192 256 384 1 1024");
    let n = pick("8 16 24 32 40 48 64 80 96 112 128 144 176 192 224 256 7 1024");
    let k = pick("16 32 32 48 64 64 64 96 128 128 256 1 1024");
    let warps = pick("auto auto auto auto auto auto 4x1 8x1 12x1 1x1x32");
    let cluster = pick("1x1 1x1 1x1 2x1 1x2 2x2 4x1 3x1 1x8 1x1x2 1x1x3 1x1x4 2x1x2 1x1x8");
    let (stages, schedule) = (pick("auto auto auto 2 3 5 32"), pick("cooperative cooperative pingpong"));
    let accumulation = if types.starts_with("a:e") { pick("full fast") } else { "full" };
    format!(
        "types: {{{}}}, layouts: {{a: {a}, b: {b}, d: {d}}}, tile: {m}x{n}x{k}, family: wgmma, warps: {warps}, cluster: {cluster}, \
         stages: {stages}, schedule: {schedule}, accumulation: {accumulation}",
        types.replace(':', ": ")
    )
}

/// The legal ones among `count` random drafts. Each of the others must be refused with a way out.
fn random_instances(count: usize) -> BTreeSet<Instance> {
    let mut rng = Rng::with_seed(1);
    let resolve = |_| {
        let keys = draw(&mut rng);
        let resolved = Spec::parse("spec.yaml", &spec(&[&keys])).map_err(|error| error.to_string());
        let has_way_out = |error: &String| ["; use ", "; leave ", "; try "].iter().any(|word| error.contains(word));
        assert!(resolved.as_ref().err().is_none_or(has_way_out), "{keys}: {resolved:?}");
        resolved.ok().map(|spec| spec.instances()[0].clone())
    };
    let instances: BTreeSet<_> = (0..count).filter_map(resolve).collect();
    assert!(instances.len() > count / 8, "only {} drafts were legal", instances.len());
    instances
}

#[test]
fn no_name_contains_another() {
    let names: Vec<_> = random_instances(3000).iter().map(ToString::to_string).collect();
    for name in &names {
        assert_eq!(names.iter().filter(|other| other.contains(name)).count(), 1, "{name}");
    }
}

/// The number after `prefix`, on the first line of `source`'s part `part` that holds `marker`.
fn number(source: &str, part: &str, marker: &str, prefix: &str) -> Option<u32> {
    let part = source.split("\n// ---- ").find(|text| text.starts_with(part))?;
    let (_, rest) = part.lines().find(|line| line.contains(marker))?.split_once(prefix)?;
    rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

fn consumer_warps(instance: &Instance) -> u32 {
    if instance.schedule == Schedule::Pingpong { 8 } else { instance.warps.m }
}

/// The offsets are read from the CUDA source, and the sizes follow from what each region holds.
fn check_shared_memory(instance: &Instance, source: &str, smem_bytes: u32) {
    let Instance { tile, warps, cluster, .. } = *instance;
    let stages = number(source, "mainloop/wgmma/pipeline", "STAGES =", "STAGES = ").unwrap();
    let (a, b, staging) = (OperandBoxes::a(instance), OperandBoxes::b(instance), Staging::of(instance));
    let swizzle_period = |line_bytes: u32| (8 * line_bytes).max(128);
    let stage_bytes = number(source, "mainloop/wgmma/pipeline", "STAGE_BYTES =", "STAGE_BYTES = ").unwrap();
    let [a_bytes, b_bytes] = [a, b].map(|boxes| boxes.boxes * boxes.box_bytes());
    assert!(a_bytes + b_bytes <= stage_bytes && stage_bytes.is_multiple_of(1024), "{instance}");
    assert!(a_bytes.is_multiple_of(swizzle_period(b.line_bytes)), "{instance}");
    assert!(staging.subtile_bytes.is_multiple_of(swizzle_period(staging.line_bytes)), "{instance}");

    let consumers = consumer_warps(instance);
    let mut regions = vec![
        ("mainloop/wgmma/pipeline", "u32 full(", 2 * 8 * stages, 8),
        ("epilogue/sink/tma", "u32 barrier(", 2 * 8 * consumers, 8),
        (
            "epilogue/sink/tma",
            "Staging buffer(",
            2 * consumers * staging.subtile_bytes,
            swizzle_period(staging.line_bytes),
        ),
    ];
    let slots = number(source, "scheduler/queue", "SLOTS =", "SLOTS = ").unwrap();
    regions.push(("scheduler/queue", "u32 slot(", (64 + 2 * 8) * slots, 16));
    if cluster.volume() > 1 {
        regions.push(("scheduler/stealing", "u32 full(", 3 * 8 * slots, 8));
    }
    if instance.schedule == Schedule::Pingpong {
        regions.push(("mainloop/wgmma/pingpong", "u32 barrier(", 2 * 8, 8));
    }
    if cluster.k > 1 {
        let parts = warps.m.div_ceil(cluster.k) * (cluster.k - 1);
        regions.push(("reduction/cluster", "u32 barrier(", 8 * consumers, 8));
        regions.push(("reduction/cluster", "u32 inbox", parts * 4 * tile.m * tile.n / warps.m, 16));
    }
    let mut spans = vec![(0, stages * stage_bytes), (smem_bytes, 0)];
    for (part, marker, bytes, alignment) in regions {
        let start = number(source, part, marker, "smem_base() + ").unwrap_or_else(|| panic!("no {marker} in {part}"));
        assert!(start.is_multiple_of(alignment) && start < smem_bytes, "{instance}: {marker} in {part} is at {start}");
        spans.push((start, bytes));
    }
    spans.sort_unstable();
    assert!(spans.windows(2).all(|pair| pair[0].0 + pair[0].1 <= pair[1].0), "{instance}: {spans:?}");
    assert!(smem_bytes <= SMEM_BYTES_PER_BLOCK, "{instance}");
}

/// A `setmaxnreg.inc` waits for ever for registers that the block does not own. Says whether there is one.
fn check_registers(instance: &Instance, source: &str, threads: u32) -> bool {
    let consumer_threads = 32 * consumer_warps(instance);
    let asked = |word| number(source, "kernel/", word, "aligned.u32 ");
    let Some((producer, consumer)) = asked("setmaxnreg.dec").zip(asked("setmaxnreg.inc")) else {
        assert_eq!(threads, consumer_threads + 64, "{instance}");
        return false;
    };
    assert_eq!(threads, consumer_threads + 128, "{instance}");
    let blocks = number(source, "kernel/", "__launch_bounds__", ", ").unwrap();
    let at_launch = REGISTERS_PER_SM / (blocks * threads) / 8 * 8;
    assert!([24, producer, at_launch, consumer, 256].is_sorted(), "{instance}");
    assert_eq!([producer % 8, consumer % 8], [0, 0], "{instance}");
    assert!(128 * producer + consumer_threads * consumer <= threads * at_launch, "{instance}");
    true
}

#[test]
fn random_kernels_keep_within_their_shared_memory_and_registers() {
    let instances = random_instances(1500);
    let project = Project::with_spec(&Spec::yaml_for(&instances));
    project.succeed("generate spec.yaml --out out");
    let manifest = project.manifest("out");
    let kernels = manifest["kernels"].as_array().unwrap().iter();
    let kernels: BTreeMap<_, _> = kernels.map(|kernel| (kernel["name"].as_str().unwrap(), kernel)).collect();

    let mut splits = 0;
    for instance in &instances {
        let kernel = kernels[&*instance.to_string()];
        let source = fs::read_to_string(project.path("out").join(kernel["source"].as_str().unwrap())).unwrap();
        let [smem_bytes, threads] = ["smem_bytes", "threads"].map(|key| kernel[key].as_u64().unwrap() as u32);
        check_shared_memory(instance, &source, smem_bytes);
        splits += usize::from(check_registers(instance, &source, threads));
    }
    assert!(0 < splits && splits < instances.len());
}

#[test]
fn a_tile_that_only_just_fits_keeps_its_stages() {
    let keys = "operation: gemm, arch: sm_90a, types: {a: bf16}, layouts: {a: row, b: column}";
    let project = Project::with_spec(&format!("kernels: [{{{keys}, tile: 192x24x64, cluster: 1x1x4}}]"));
    project.succeed("generate spec.yaml --out out");
    assert_eq!(project.manifest("out")["kernels"][0]["stages"], 7);
}
