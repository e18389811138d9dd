//! How a kernel finds its operands: its tensor maps, and the two halves of pairs that its loader interleaves.

use falchion_core::patch::{PATCH_ROWS, PatchBoxes};
use falchion_core::tma::{OperandBoxes, Staging};
use falchion_core::{Family, Format, Pairing, rules};

use super::{Boxes, MapRequest, Plan, inputs};
use crate::problem::{Bindings, Operand};

impl Plan {
    pub(crate) fn pairing(&self) -> Option<Pairing> {
        inputs::pairing(self.kernel, &self.fit.problem)
    }

    /// The operand whose pairs the loader brings together, and their distance in lines.
    pub(super) fn interleaved(&self) -> Option<(usize, usize)> {
        let (problem, side) = (&self.fit.problem, rules::interleaved_side(self.kernel.instance())?);
        let is_direct = self.fit.repackings[side].is_none() && problem.k > 0;
        let pairing = self.pairing().filter(|&pairing| pairing != Pairing::Adjacent && is_direct)?;
        Some((side, pairing.distance([problem.m, problem.n][side] as usize)))
    }

    fn input(&self, side: usize) -> Operand {
        [self.fit.problem.a, self.fit.problem.b][side]
    }

    /// The bytes of 64 rows of this input, if it is packed.
    fn band_bytes(&self, side: usize) -> Option<u64> {
        let patch = PatchBoxes::of(self.kernel.instance()).filter(|_| side == 0)?.patch;
        Some(patch.matrix_bytes(1, self.fit.problem.a.shape.columns) as u64)
    }

    /// The addresses of the first pair's two lines, if the loader brings them together.
    pub(super) fn halves(&self, bindings: &Bindings) -> Option<[u64; 2]> {
        let (side, distance) = self.interleaved()?;
        let gap = match self.band_bytes(side) {
            Some(bytes) => distance as u64 / u64::from(PATCH_ROWS) * bytes,
            None => distance as u64 * self.input(side).pitch_bytes(),
        };
        let first = [bindings.a, bindings.b][side];
        Some([first, if self.fit.problem.up.is_some() { bindings.up } else { first + gap }])
    }

    /// Whether the second comes first, since one map has both and its strides are positive.
    pub(super) fn is_reversed(&self, bindings: &Bindings) -> bool {
        let is_dense = self.interleaved().is_some_and(|(side, _)| self.band_bytes(side).is_none());
        let has_one_map = self.kernel.instance().family == Family::Wgmma && is_dense;
        has_one_map && self.halves(bindings).is_some_and(|[first, second]| second < first)
    }

    /// From one matrix of an input to the next, along its map's last axis.
    pub(crate) fn batch_step(&self, side: usize) -> u32 {
        let operand = self.input(side);
        match (self.band_bytes(side), self.interleaved()) {
            _ if operand.shape.batch_count == 1 => 0,
            (Some(bytes), _) => (operand.shape.batch_stride as u64 / bytes.max(1)) as u32,
            (_, Some((own, _))) if own == side => (operand.batch_stride_bytes() / operand.pitch_bytes()) as u32,
            _ => 1,
        }
    }

    /// For whole boxes, and for the lines that are left over at the edge.
    fn dense_maps(&self, side: usize, bindings: &Bindings) -> [Option<MapRequest>; 2] {
        let (instance, operand) = (self.kernel.instance(), self.input(side));
        let boxes = if side == 0 { OperandBoxes::a(instance) } else { OperandBoxes::b(instance) };
        let dtype = Format::of(instance)[side].multiplied;
        let (length, all_lines) = operand.shape.lines();
        let request = |lines: u32| {
            let plain =
                MapRequest::matrix([bindings.a, bindings.b][side], operand, dtype, [boxes.line_elements, lines]);
            let Some(((_, distance), [first, second])) =
                self.interleaved().filter(|it| it.0 == side).zip(self.halves(bindings))
            else {
                return plain;
            };
            let firsts = (operand.shape.batch_count - 1) * self.batch_step(side) as usize + all_lines - distance;
            MapRequest {
                address: first.min(second),
                extents: [length as u64, 2, firsts as u64, 0, 0],
                strides: [first.abs_diff(second), operand.pitch_bytes(), 0, 0],
                boxes: Boxes::Tiled([boxes.line_elements, 2, lines / 2, 0, 0]),
                ..plain
            }
        };
        let lines =
            boxes.run_lines(rules::pairing(instance).filter(|_| rules::interleaved_side(instance) == Some(side)));
        let left_over = if boxes.k_major && lines == boxes.lines_per_load() { all_lines as u32 % lines } else { 0 };
        [Some(request(lines)), (left_over > 0).then(|| request(left_over))]
    }

    /// One for each half, if the loader interleaves them.
    fn packed_maps(&self, boxes: PatchBoxes, bindings: &Bindings) -> [Option<MapRequest>; 2] {
        let (problem, map) = (&self.fit.problem, |address, operand| MapRequest::patches(address, operand, boxes));
        match (self.interleaved().filter(|&(side, _)| side == 0).zip(self.halves(bindings)), problem.up) {
            (None, _) => [Some(map(bindings.a, problem.a)), None],
            (Some((_, halves)), Some(up)) => halves.map(|address| Some(map(address, up.operand))),
            (Some(((_, distance), halves)), None) => halves.map(|address| {
                let mut half = map(address, problem.a);
                half.extents[2] -= distance as u64 / u64::from(PATCH_ROWS);
                Some(half)
            }),
        }
    }

    /// In the order of [`TmaGemm::maps`](falchion_core::params::TmaGemm::maps).
    pub(crate) fn maps(&self, bindings: &Bindings) -> Vec<Option<MapRequest>> {
        let (problem, instance) = (&self.fit.problem, self.kernel.instance());
        let [a, a_edge] = match PatchBoxes::of(instance) {
            None => self.dense_maps(0, bindings),
            Some(boxes) => self.packed_maps(boxes, bindings),
        };
        let [b, b_edge] = self.dense_maps(1, bindings);
        let Staging { line_elements, lines, .. } = Staging::of(instance);
        let staged = |address, operand| MapRequest::matrix(address, operand, problem.types.d, [line_elements, lines]);
        let c = self.c_by_tma().map(|c| staged(bindings.c, c));
        vec![a, a_edge, b, b_edge, c, self.stores_by_tma().then(|| staged(bindings.d, problem.d))]
    }
}
