//! What ptxas says about a kernel when it is verbose.

use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Usage {
    /// Per thread.
    pub(crate) registers: u32,
    /// Spill stores, per thread.
    pub(crate) spill_bytes: u32,
    /// Local memory per thread, spilled or not.
    pub(crate) stack_bytes: u32,
    /// Spills, and ptxas's notes that it serialised wgmma or ignored a directive. It reports both as
    /// mere information.
    pub(crate) warnings: Vec<String>,
}

impl Usage {
    pub(crate) fn from_log(log: &str) -> Self {
        // The log has figures for each function that was not inlined.
        let most = |unit: &str| {
            let figures = log.match_indices(unit).filter_map(|(end, _)| log[..end].rsplit(' ').next()?.parse().ok());
            figures.max().unwrap_or(0)
        };
        let spill_bytes = most(" bytes spill stores");
        let spills = (spill_bytes > 0).then(|| format!("spills {spill_bytes} bytes of registers"));
        let notes = log.lines().filter_map(|line| Some(line[line.find("(C75")?..].trim().to_owned()));
        Self {
            registers: most(" registers"),
            spill_bytes,
            stack_bytes: most(" bytes stack frame"),
            warnings: spills.into_iter().chain(notes).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Usage;

    #[test]
    fn sees_a_real_spill() {
        let text = r#"extern "C" __global__ void __launch_bounds__(1024, 2) spills(volatile float* data) {
            float held[64];
            _Pragma("unroll") for (int i = 0; i < 64; ++i) held[i] = data[i];
            _Pragma("unroll") for (int i = 0; i < 64; ++i) data[i] = held[63 - i];
        }"#;
        let nvrtc = crate::nvrtc::Nvrtc::shared().unwrap();
        let usage = Usage::from_log(&nvrtc.compile("spills", text, &nvrtc.options("sm_80")).unwrap().log);
        assert!(usage.registers <= 32 && usage.spill_bytes >= 128 && usage.warnings.len() == 1, "{usage:?}");
    }

    #[test]
    fn reads_figures_and_notes() {
        let log = "ptxas info    : (C7510) Potential Performance Loss: wgmma.mma_async instructions are serialized\n\
                   ptxas info    : Function properties for k\n\
                   ptxas         .     24 bytes stack frame, 20 bytes spill stores, 36 bytes spill loads\n\
                   ptxas info    : Used 168 registers, used 2 barriers, 24 bytes cumulative stack size\n";
        let usage = Usage::from_log(log);
        assert_eq!((usage.registers, usage.spill_bytes, usage.stack_bytes), (168, 20, 24));
        assert_eq!(usage.warnings[0], "spills 20 bytes of registers");
        assert!(usage.warnings[1].starts_with("(C7510) Potential"));
    }
}
