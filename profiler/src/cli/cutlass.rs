//! Respells what `cutlass_profiler`'s help and manual write, where falchion has another word for the same thing.

use std::ffi::OsString;

use crate::argument::{Syntax, Value, real};

/// Flags under the names that its help gives them.
const RENAMED: &[(&str, &str)] = &[
    ("algorithm-mode", "library-algo-mode"),
    ("warmup", "warmup-iterations"),
    ("iterations", "profiling-iterations"),
    ("Gemm_kind", "gemm_kind"),
    ("RankK_kind", "rank_k_kind"),
    ("Rank2K_kind", "rank_k_kind"),
    ("Trmm_kind", "trmm_kind"),
    ("Symm_kind", "symm_kind"),
];

/// Flags and values that ask for what leaving the flag out gives.
const DEFAULTS: &[(&str, &str)] = &[
    ("operation", "all"),
    ("operation", "*"),
    ("kernels", "all"),
    ("providers", "all"),
    ("providers", "*"),
    ("verification-providers", "all"),
    ("verification-providers", "*"),
    ("initialization-provider", "*"),
    ("swizzle_size", "0"),
    ("swizzle-size", "0"),
];

/// The arguments of kinds that falchion lacks, which `cutlass_profiler` ignores in every other kind.
const FOREIGN: [&str; 2] = ["scale_vec_size_", "scale-vec-size-"];

/// A command line being respelt.
struct Words {
    words: Vec<OsString>,
    remarks: Vec<String>,
}

/// The same command in falchion's words, and a remark on each change that goes beyond spelling.
pub fn respell(words: Vec<OsString>) -> (Vec<OsString>, Vec<String>) {
    let mut line = Words { words, remarks: Vec::new() };
    line.spellings();
    line.kind();
    line.types();
    line.unread_source();
    (line.words, line.remarks)
}

fn split(word: &OsString) -> Option<(&str, &str)> {
    word.to_str()?.strip_prefix("--")?.split_once('=')
}

impl Words {
    /// Every item of the lists that were given under any of `flags`.
    fn items(&self, flags: &[&str]) -> Vec<String> {
        let lists = self.words.iter().filter_map(split).filter(|(flag, _)| flags.contains(flag));
        lists.flat_map(|(_, list)| list.split(',')).map(str::to_lowercase).collect()
    }

    /// Whether `flags` were given, and with nothing but `allowed` items.
    fn only(&self, flags: &[&str], allowed: impl Fn(&str) -> bool) -> bool {
        let items = self.items(flags);
        !items.is_empty() && items.iter().all(|item| allowed(item))
    }

    fn change(&mut self, flags: &[&str], change: impl Fn(&str) -> String) {
        for word in &mut self.words {
            if let Some((flag, list)) = split(word).filter(|(flag, _)| flags.contains(flag)) {
                *word = format!("--{flag}={}", change(list)).into();
            }
        }
    }

    fn remove(&mut self, is_unwanted: impl Fn(&str, &str) -> bool) {
        self.words.retain(|word| !split(word).is_some_and(|(flag, value)| is_unwanted(flag, value)));
    }

    /// Gives the tensors of `flags` that have the type `from` each of the types `to`.
    fn retype(&mut self, flags: &[&str], from: &str, to: &[String]) {
        let retyped = |item: &str| match item.split_at(item.find(':').unwrap_or(item.len())) {
            (dtype, rest) if dtype.eq_ignore_ascii_case(from) => to.iter().map(|to| format!("{to}{rest}")).collect(),
            _ => vec![item.to_owned()],
        };
        self.change(flags, |list| list.split(',').flat_map(retyped).collect::<Vec<_>>().join(","));
    }

    fn spellings(&mut self) {
        for word in &mut self.words {
            let Some((flag, value)) = split(word) else { continue };
            if let Some((_, name)) = RENAMED.iter().find(|(theirs, _)| *theirs == flag) {
                *word = format!("--{name}={value}").into();
            }
        }
        self.remove(|flag, value| DEFAULTS.contains(&(flag, value)));
        let is_foreign = |flag: &str| FOREIGN.iter().any(|start| flag.starts_with(start));
        let foreign = self.words.iter().filter_map(split).filter(|(flag, _)| is_foreign(flag));
        self.remarks
            .extend(foreign.map(|(flag, _)| format!("--{flag} does nothing: no kernel of falchion's reads it")));
        self.remove(|flag, _| is_foreign(flag));
        // Its help offers choices as `lower/upper`.
        self.change(&["fill_mode", "side_mode", "diag_type", "blas_mode"], |list| list.replace('/', ","));
    }

    /// It runs sparse kernels as `gemm`, and its manual runs groups so.
    fn kind(&mut self) {
        const OPERATION: &[&str] = &["operation", "function"];
        if self.only(OPERATION, |kind| kind == "gemm") {
            let is_sparse = self.only(&["op_class", "opcode-class"], |class| class == "sptensorop")
                || self.only(&["gemm_kind"], |kind| ["spgemm", "sparse"].contains(&kind))
                || self.only(&["kernels", "operation_names"], |it| it.contains("spgemm") || it.contains("sptensorop"));
            let is_grouped = self.only(&["gemm_kind"], |kind| kind == "grouped")
                || self.only(&["problem-sizes", "problem-sizes-file"], |_| true);
            if let Some(kind) = is_sparse.then_some("spgemm").or(is_grouped.then_some("grouped_gemm")) {
                self.change(OPERATION, |_| kind.into());
                self.remarks.push(format!("these kernels are of the kind {kind} here, and its files are written"));
            }
        }
        // Its help lists `universal` for every kind of product.
        if self.only(OPERATION, |kind| kind != "gemm" && kind.ends_with("gemm")) {
            self.remove(|flag, value| flag == "gemm_kind" && ["universal", "gemm"].contains(&value));
        }
    }

    fn types(&mut self) {
        for (tensor, side) in [("A", 'a'), ("B", 'b')] {
            let flags = [format!("runtime_input_datatype_{side}"), format!("runtime-input-datatype::{side}")];
            let types = self.items(&flags.each_ref().map(String::as_str)).into_iter().filter(|it| it != "invalid");
            let types: Vec<_> = types.map(|dtype| format!("f{dtype}")).collect();
            let both = ["fe4m3".into(), "fe5m2".into()];
            self.retype(&[tensor], "f8", if types.is_empty() { &both } else { &types });
        }
        // Its tensor cores take f32 and round it, which falchion calls tf32.
        if self.only(&["op_class", "opcode-class"], |class| class == "tensorop") {
            let (tf32, images) = (["tf32".into()], ["Activation", "Filter", "Output"]);
            self.retype(&["A", "B"], "f32", &tf32);
            if self.only(&images, |item| item.starts_with("f32")) && !self.items(&images[..2]).is_empty() {
                self.retype(&images, "f32", &tf32);
            }
        }
    }

    /// falchion's C is like its D. One that is never read may as well be.
    fn unread_source(&mut self) {
        let tensor = |flag| match &self.items(&[flag])[..] {
            [item] => {
                if let Ok(Value::Tensor(tensor)) = Syntax::Tensor.parse(item) {
                    Some(tensor)
                } else {
                    None
                }
            }
            _ => None,
        };
        let Some((c, d)) = tensor("C").zip(tensor("D")).filter(|(c, _)| c.dtype().is_some()) else { return };
        let differs = d.dtype().is_some_and(|dtype| c.dtype() != Some(dtype))
            || c.layout.zip(d.layout).is_some_and(|(c, d)| c != d);
        let is_unread = self.items(&["beta", "epilogue::beta"]).iter().all(|beta| real(beta).is_ok_and(|it| it == 0.0))
            && self.items(&["epilogue"]).is_empty();
        if differs && is_unread {
            self.remove(|flag, _| flag == "C");
            self.remarks.push(format!("--C={c} does nothing: C is like D, and with beta 0 it is not read"));
        }
    }
}
