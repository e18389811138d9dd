//! One item of `kernels`: its keys, their defaults, and the combinations that it stands for.

use falchion_core::{
    Accumulation, Arch, Axis, ConvKind, CustomEpilogue, DataType, EpilogueMatrix, Extent, Family, Kind, Layout,
    Layouts, Scales, Schedule, Types, VectorInput, Weights,
};
use itertools::iproduct;

use super::read::{self, Depth, Map, Read, each, sweeps, word};
use super::yaml::Node;
use crate::expression::{Expression, TYPES};
use crate::resolve::Draft;

pub(super) const KEYS: &[&str] = &[
    "operation",
    "conv_kind",
    "arch",
    "family",
    "types",
    "weights",
    "scales",
    "layouts",
    "tile",
    "warps",
    "cluster",
    "stages",
    "schedule",
    "accumulation",
    "epilogue",
];

/// The values of each key. None of the lists is empty, and `None` is `auto` or `none`.
pub(super) struct Entry {
    pub(super) line: usize,
    key_lines: Vec<(&'static str, usize)>,
    kinds: Vec<Kind>,
    conv_kinds: Vec<Option<ConvKind>>,
    archs: Vec<Arch>,
    families: Vec<Option<Family>>,
    types: Vec<Types>,
    weights: Vec<Option<Weights>>,
    scales: Vec<Option<Scales>>,
    layouts: Vec<Layouts>,
    tiles: Vec<Extent>,
    warps: Vec<Option<Extent>>,
    clusters: Vec<Extent>,
    stages: Vec<Option<u32>>,
    schedules: Vec<Schedule>,
    accumulations: Vec<Accumulation>,
    epilogues: Vec<Option<CustomEpilogue>>,
}

impl Entry {
    pub(super) fn read(node: &Node) -> Read<Self> {
        let mut map = Map::new(node, KEYS)?;
        let entry = Self {
            line: node.line,
            key_lines: KEYS.iter().filter_map(|key| Some((*key, map.field(key)?.line))).collect(),
            kinds: map.required("operation", "gemm", |node| each(node, |node| word(node, "operation", Kind::ALL))),
            conv_kinds: optional(&mut map, "conv_kind", "none", |node| {
                Ok(vec![word(node, "convolution kind", ConvKind::ALL)?])
            }),
            archs: map.required("arch", "sm_90a", |node| each(node, |node| word(node, "architecture", Arch::ALL))),
            families: optional(&mut map, "family", "auto", |node| Ok(vec![word(node, "family", Family::ALL)?])),
            types: map.required("types", "{a: bf16}", |node| sweeps(node, types)),
            weights: optional(&mut map, "weights", "none", |node| Ok(vec![word(node, "packing", Weights::ALL)?])),
            scales: optional(&mut map, "scales", "none", |node| Ok(vec![word(node, "block of scales", Scales::ALL)?])),
            layouts: map.required("layouts", "{a: row, b: column}", |node| sweeps(node, layouts)),
            tiles: map.required("tile", "128x128x64", |node| sweeps(node, |node| read::extents(node, Depth::Required))),
            warps: optional(&mut map, "warps", "auto", |node| read::extents(node, Depth::DefaultsToOne)),
            clusters: map
                .optional("cluster", |node| sweeps(node, |node| read::extents(node, Depth::DefaultsToOne)))
                .unwrap_or(vec![Extent::ONE]),
            stages: optional(&mut map, "stages", "auto", |node| Ok(vec![read::number(node)?])),
            schedules: map
                .optional("schedule", |node| each(node, |node| word(node, "schedule", Schedule::ALL)))
                .unwrap_or(vec![Schedule::Cooperative]),
            accumulations: map
                .optional("accumulation", |node| each(node, |node| word(node, "accumulation", Accumulation::ALL)))
                .unwrap_or(vec![Accumulation::Full]),
            epilogues: optional(&mut map, "epilogue", "none", |node| Ok(vec![epilogue(node)?])),
        };
        map.finish().map(|()| entry)
    }

    /// The line of `key`, or of the entry if it leaves the key out.
    pub(super) fn line_of(&self, key: &str) -> usize {
        self.key_lines.iter().find(|(candidate, _)| *candidate == key).map_or(self.line, |(_, line)| *line)
    }

    pub(super) fn custom_epilogues(&self) -> impl Iterator<Item = &CustomEpilogue> {
        self.epilogues.iter().flatten()
    }

    pub(super) fn count(&self) -> Read<usize> {
        let lengths = [
            self.kinds.len(),
            self.conv_kinds.len(),
            self.archs.len(),
            self.families.len(),
            self.types.len(),
            self.weights.len(),
            self.scales.len(),
            self.layouts.len(),
            self.tiles.len(),
            self.warps.len(),
            self.clusters.len(),
            self.stages.len(),
            self.schedules.len(),
            self.accumulations.len(),
            self.epilogues.len(),
        ];
        read::check_count(self.line, &lengths)
    }

    pub(super) fn drafts(&self) -> impl Iterator<Item = Draft> {
        let problems =
            iproduct!(&self.kinds, &self.conv_kinds, &self.archs, &self.families, &self.types, &self.layouts);
        let shapes = iproduct!(&self.tiles, &self.warps, &self.clusters, &self.stages);
        let options = iproduct!(&self.weights, &self.scales, &self.schedules, &self.accumulations, &self.epilogues);
        iproduct!(problems, shapes, options).map(|(problem, shape, option)| {
            let (&kind, &conv_kind, &arch, &family, &types, &layouts) = problem;
            let (&tile, &warps, &cluster, &stages) = shape;
            let (&weights, &scales, &schedule, &accumulation, epilogue) = option;
            let epilogue = epilogue.clone();
            Draft {
                kind,
                conv_kind,
                arch,
                family,
                types,
                weights,
                scales,
                layouts,
                tile,
                warps,
                cluster,
                stages,
                schedule,
                accumulation,
                epilogue,
            }
        })
    }
}

/// A key that may be left out, or say so with the word `unset`, even inside a list.
fn optional<T>(map: &mut Map<'_>, key: &str, unset: &str, read: impl Fn(&Node) -> Read<Vec<T>>) -> Vec<Option<T>> {
    let item = |node: &Node| match read::is_word(node, unset) {
        true => Ok(vec![None]),
        false => Ok(read(node)?.into_iter().map(Some).collect()),
    };
    map.optional(key, |node| sweeps(node, item)).unwrap_or_else(|| vec![None])
}

fn types(node: &Node) -> Read<Vec<Types>> {
    let data_type = |node: &Node| word(node, "type", DataType::ALL);
    let mut map = Map::new(node, &["a", "b", "d", "accum"])?;
    let a = map.required("a", "bf16", |node| each(node, data_type));
    let [b, d, accum] =
        ["b", "d", "accum"].map(|key| optional(&mut map, key, "auto", |node| Ok(vec![data_type(node)?])));
    map.finish()?;
    read::check_count(node.line, &[a.len(), b.len(), d.len(), accum.len()])?;
    let complete = iproduct!(a, b, d, accum).map(|(a, b, d, accum)| {
        let (usual_accum, usual_d) = match a {
            DataType::F64 | DataType::Cf32 | DataType::Cf64 => (a, a),
            _ if a.is_integer() => (DataType::S32, DataType::S32),
            _ if a.is_fp8() => (DataType::F32, DataType::Bf16),
            _ => (DataType::F32, a.storage()),
        };
        Types { a, b: b.unwrap_or(a), accum: accum.unwrap_or(usual_accum), d: d.unwrap_or(usual_d) }
    });
    Ok(complete.collect())
}

fn layouts(node: &Node) -> Read<Vec<Layouts>> {
    let list = |node: &Node| each(node, |node| word(node, "layout", Layout::ALL));
    let mut map = Map::new(node, &["a", "b", "d"])?;
    let [a, b] = ["a", "b"].map(|key| map.required(key, "row", list));
    let d = map.optional("d", list).unwrap_or(vec![Layout::Row]);
    map.finish()?;
    read::check_count(node.line, &[a.len(), b.len(), d.len()])?;
    Ok(iproduct!(a, b, d).map(|(a, b, d)| Layouts { a, b, d }).collect())
}

/// A map from names to types. `d` is D's type.
fn matrices(node: &Node) -> Read<Vec<EpilogueMatrix>> {
    let mut all = Vec::new();
    for field in read::fields(node, "names and their types, as in {residual: f32}")? {
        let dtype = (!read::is_word(&field.node, "d")).then(|| word(&field.node, "type", TYPES)).transpose()?;
        if let Some(dtype) = dtype.filter(|dtype| !TYPES.contains(dtype)) {
            return read::fail(field.line, format!("an epilogue cannot read or write {dtype}; use f32"));
        }
        all.push(EpilogueMatrix::from_fields(field.key.clone().into(), dtype, false, None));
    }
    Ok(all)
}

fn epilogue(node: &Node) -> Read<CustomEpilogue> {
    let names = |node: &Node| read::items(node).iter().map(read::text).collect::<Read<Vec<_>>>();
    let pairing = |node: &Node| read::text(node)?.parse().or_else(|why| read::fail(node.line, format!("{why}")));
    let keys = ["name", "expression", "per_row", "per_column", "scalars", "matrices", "outputs", "pairs"];
    let mut map = Map::new(node, &keys)?;
    let name = map.required("name", "squared", read::text);
    let mut epilogue = CustomEpilogue::bare(&name, &map.required("expression", "acc * acc", read::text));
    for &axis in Axis::ALL {
        let names = map.optional(axis.name(), names).unwrap_or_default();
        epilogue.vectors.to_mut().extend(names.into_iter().map(|name| VectorInput::from_fields(name.into(), axis)));
    }
    epilogue.scalars = map.optional("scalars", names).unwrap_or_default().into_iter().map(Into::into).collect();
    epilogue.matrices = map.optional("matrices", matrices).unwrap_or_default().into();
    epilogue.outputs = map.optional("outputs", matrices).unwrap_or_default().into();
    epilogue.pairing = map.optional("pairs", pairing);
    let line = map.field("expression").map_or(node.line, |field| field.line);
    map.finish()?;

    let complete = |epilogue: &CustomEpilogue| match Expression::parse(epilogue) {
        Ok(expression) => Ok(expression.epilogue().clone()),
        Err(why) => read::fail(line, why.to_string()),
    };
    // Later passes parse the canonical text, which may be the longer of the two.
    complete(&complete(&epilogue)?)
}
