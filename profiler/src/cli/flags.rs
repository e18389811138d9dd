//! The general options, as typed. Their doc comments are the `--help` text.

use std::num::NonZero;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::ArgAction::Set;
use clap::{Args, Parser};

use super::words::{self, Mode, SaveWorkspace, Shard};
use crate::engine::data::Distribution;
use crate::kind::OperationKind;

const EXAMPLES: &str = "\
Lists take commas. Whole numbers also take start:end[:step], rand:min:max:count[:multiple] and randlg2:...
An argument that several kinds have is listed under the first; --help --operation=KIND has what it means for another.

Examples:
  falchion-profiler
  falchion-profiler --mode=enumerate --kernels=sgemm
  falchion-profiler --operation=gemm --m=16,512 --n=4096 --k=1024:8192:1024 --A=bf16:row --B=bf16:column --output=sweep
  falchion-profiler --mode=dry_run --gpu-model=h100 --m=16 --k=14336 --A=bf16:row --B=bf16:column --D=bf16:row | grep -B1 picks
  falchion-profiler --suite=shapes.csv --output=run
  falchion-profiler --mode=tune --suite=shapes.csv --time-budget=120 --tuning-file=app.tuning
  falchion-profiler --mode=roofline --html-output=roofline.html
  falchion-profiler --compare=old.gemm.csv,new.gemm.csv
  source <(falchion-profiler --completions=bash)

Environment:
  FALCHION_NVRTC  NVRTC's library or its folder, for --spec and --mode=tune
  FALCHION_CACHE  Where compiled kernels are kept [default: falchion in the user's cache folder]
  FALCHION_CUPTI  CUPTI's folder, for the counters of --mode=roofline

The exit status is 1 after a bad option, an unwritable file, an empty selection, a wrong or failed result, or a regression.";

/// Enumerates, verifies and times falchion's kernels beside cuBLAS and cuDNN.
/// With no options it ranks the built kernels on one problem. It takes cutlass_profiler's options.
#[derive(Debug, Parser)]
#[command(name = "falchion-profiler", verbatim_doc_comment, version, after_help = EXAMPLES, args_override_self = true)]
#[command(
    disable_help_flag = true,
    disable_version_flag = true,
    override_usage = "falchion-profiler [--OPTION[=VALUE]]..."
)]
pub struct Flags {
    /// profile, enumerate (list kernels), launch (grids and occupancy), dry_run (plan without running), trace (launch once), roofline or tune
    #[arg(long, default_value = "profile", value_parser = words::mode)]
    pub mode: Mode,
    /// gemm, spgemm, conv2d, conv3d, rank_k, rank_2k, trmm, symm, grouped_gemm, grouped_k_gemm, array_gemm or moe [default: each with kernels and these arguments]
    #[arg(long, value_name = "KIND", value_parser = words::operation)]
    pub operation: Option<OperationKind>,
    #[arg(long, hide = true, value_parser = words::operation)]
    pub function: Option<OperationKind>,
    /// Print this help; with --operation, only that kind's arguments
    #[arg(long, action = Set, default_value_t)]
    pub help: bool,
    /// Print the version
    #[arg(long, action = Set, default_value_t)]
    pub version: bool,
    /// Print a completion script for bash, zsh, fish, elvish or powershell
    #[arg(long, value_name = "SHELL", hide_possible_values = true)]
    pub completions: Option<clap_complete::Shell>,
    #[command(flatten)]
    pub select: SelectFlags,
    #[command(flatten)]
    pub device: DeviceFlags,
    #[command(flatten)]
    pub data: DataFlags,
    #[command(flatten)]
    pub verify: VerifyFlags,
    #[command(flatten)]
    pub timing: TimingFlags,
    #[command(flatten)]
    pub report: ReportFlags,
    #[command(flatten)]
    pub job: JobFlags,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Selection")]
pub struct SelectFlags {
    /// Kernels whose name or CUTLASS-style name holds a pattern (* is a wildcard), or a family: sgemm, dgemm, hgemm, igemm, wmma_gemm
    #[arg(long, value_name = "PATTERN,..", value_delimiter = ',')]
    pub kernels: Vec<String>,
    #[arg(long = "operation_names", hide = true, value_delimiter = ',')]
    pub operation_names: Vec<String>,
    /// Leave out the kernels that match
    #[arg(long, value_name = "PATTERN,..", value_delimiter = ',')]
    pub ignore_kernels: Vec<String>,
    /// More patterns, one a line
    #[arg(long, value_name = "FILE")]
    pub kernels_file: Option<PathBuf>,
    /// A table to run in place of the sweep: a kernel's name, then columns named like problem arguments
    #[arg(long, value_name = "FILE")]
    pub testlist_file: Option<PathBuf>,
    /// Compile this spec now, and use its kernels in place of the built ones
    #[arg(long, value_name = "FILE")]
    pub spec: Vec<PathBuf>,
    /// What to run: falchion (or cutlass), cublas, cudnn, host [default: falchion, and in --mode=profile cublas,cudnn]
    #[arg(long, value_name = "PROVIDER,..", value_delimiter = ',', value_parser = words::provider)]
    pub providers: Vec<words::Named>,
    /// Stop at the first problem for which no kernel passes the name and tile filters; on even if given as false
    #[arg(long)]
    pub error_on_no_match: Option<bool>,
    /// Stop at the first problem for which no kernel is timed; on even if given as false
    #[arg(long)]
    pub error_if_nothing_is_profiled: Option<bool>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Devices")]
pub struct DeviceFlags {
    /// List the GPUs
    #[arg(long, action = Set, default_value_t)]
    pub device_info: bool,
    /// Alike GPUs to spread the problems over [default: 0]
    #[arg(long, alias = "device", value_name = "ID,..", value_delimiter = ',')]
    pub devices: Vec<usize>,
    /// Plan for h100, h200, a100, orin, rtx4090, b200 or rtx5090, with no GPU (dry_run, enumerate and launch)
    #[arg(long, value_name = "MODEL", value_parser = words::gpu_model)]
    pub gpu_model: Option<falchion::Device>,
    /// Select kernels as for this compute capability, such as 80
    #[arg(long, value_name = "N")]
    pub compute_capability: Option<u32>,
    /// The L2 size that operands rotate past; 0 ends rotation [default: the GPU's]
    #[arg(long, value_name = "KIB")]
    pub llc_capacity: Option<u32>,
    /// The multiprocessors that kernels are planned for; 0 is the GPU's
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=4096))]
    pub sm_count: Option<u32>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Data")]
pub struct DataFlags {
    /// The operands' values [default: normal; integers beside a timing option]
    ///   normal, integers or identity
    ///   uniform,min:-4,max:4,scale:0 (rounded to multiples of 2^-scale, unless scale is negative)
    ///   gaussian,mean:0,stddev:4,scale:0,pnzA:1,pnzB:1,pnzC:1 (pnz is the share that is not zero)
    ///   sequential,start:0,delta:4
    #[arg(long, verbatim_doc_comment, value_parser = words::distribution)]
    pub dist: Option<Distribution>,
    /// A, B and C use this plus 0, 1 and 2
    #[arg(long, value_name = "N", default_value_t = 2019, value_parser = words::seed)]
    pub seed: u64,
    /// False leaves the operands zero
    #[arg(long, alias = "initialization", action = Set, default_value_t = true)]
    pub initialization_enabled: bool,
    #[arg(long, hide = true, value_parser = words::provider)]
    pub initialization_provider: Option<words::Named>,
    /// Copies of the operands to rotate through; 0 is enough to keep the L2 cold
    #[arg(long, value_name = "N", default_value_t, value_parser = clap::value_parser!(u32).range(..=1 << 20))]
    pub workspace_count: u32,
    #[arg(long, hide = true, num_args = 0..=1)]
    pub allocations: Option<String>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Verification")]
pub struct VerifyFlags {
    /// Compare every element of every result with the references
    #[arg(long, action = Set, default_value_t = true)]
    pub verification_enabled: bool,
    /// The references: host, device, cublas, cudnn [default: cublas,device,cudnn]
    #[arg(long, value_name = "PROVIDER,..", value_delimiter = ',', value_parser = words::provider)]
    pub verification_providers: Vec<words::Named>,
    /// Fail a result that no reference checked
    #[arg(long, action = Set, default_value_t)]
    pub verification_required: bool,
    /// Accept |a - b| < X (|a| + |b|); 0 asks for equality [default: a bound derived from the types and k]
    #[arg(long, value_name = "X", value_parser = words::not_negative)]
    pub epsilon: Option<f64>,
    /// The least |a| + |b| in that rule [default: 1/256]
    #[arg(long, value_name = "X", value_parser = words::not_negative)]
    pub nonzero_floor: Option<f64>,
    /// Write the tensors as text: never, incorrect or always
    #[arg(long, value_name = "WHEN", default_value = "never", value_parser = words::save_workspace)]
    pub save_workspace: SaveWorkspace,
}

#[derive(Debug, Args)]
#[command(
    next_help_heading = "Timing (any of the first six replaces the median of rested bursts with cutlass_profiler's mean)"
)]
pub struct TimingFlags {
    /// Launches before timing [default: 10]
    #[arg(long, value_name = "N", value_parser = words::count)]
    pub warmup_iterations: Option<u32>,
    /// Timed launches; 0 goes by --profiling-duration [default: 100]
    #[arg(long, value_name = "N", value_parser = words::count)]
    pub profiling_iterations: Option<u32>,
    /// The time to fill with launches [default: 10]
    #[arg(long, value_name = "MS", value_parser = words::duration)]
    pub profiling_duration: Option<f64>,
    /// The fewest launches in that time [default: 10]
    #[arg(long, value_name = "N", value_parser = words::count)]
    pub min_iterations: Option<u32>,
    /// The pause before each timing [default: 50]
    #[arg(long, value_name = "MS", value_parser = words::duration)]
    pub sleep_duration: Option<f64>,
    /// Run the launches as one graph
    #[arg(long)]
    pub use_cuda_graphs: Option<bool>,
    #[arg(long, hide = true, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub rounds: Option<u32>,
    /// Time under this long a load without rests
    #[arg(long, value_name = "SECONDS", value_parser = words::positive_duration)]
    pub sustained: Option<f64>,
    /// False launches and verifies without timing
    #[arg(long, action = Set, default_value_t = true)]
    pub profiling_enabled: bool,
    /// Report each kernel at its best raster order and swizzle size
    #[arg(long, action = Set, default_value_t)]
    pub enable_best_kernel_for_fixed_shape: bool,
    /// The same, and at its best of m = n = k = 1024, 2048, .. 8192
    #[arg(long, action = Set, default_value_t)]
    pub enable_kernel_performance_search: bool,
    /// Give up on a kernel whose verification or timing takes this long [default: by the work]
    #[arg(long, value_name = "SECONDS", value_parser = words::positive_duration)]
    pub kernel_timeout: Option<f64>,
    #[arg(long, hide = true, value_parser = ["default", "matching", "best"], ignore_case = true)]
    pub library_algo_mode: Option<String>,
    #[arg(long, hide = true)]
    pub library_algos: Option<String>,
    #[arg(long = "eq_gemm_provider", alias = "eq-gemm-provider", hide = true)]
    pub eq_gemm_provider: Option<String>,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Reports")]
pub struct ReportFlags {
    /// Write PATH.KIND.csv
    #[arg(long, value_name = "PATH")]
    pub output: Option<PathBuf>,
    /// Write PATH.KIND.junit.xml
    #[arg(long, value_name = "PATH")]
    pub junit_output: Option<PathBuf>,
    /// Write every result, with the devices and the command line
    #[arg(long, value_name = "FILE")]
    pub json_output: Option<PathBuf>,
    /// Write one page with a roofline, speed-ups and a table, which works offline
    #[arg(long, value_name = "FILE")]
    pub html_output: Option<PathBuf>,
    /// Add to the CSV file of --output; the other files are replaced
    #[arg(long, action = Set, default_value_t)]
    pub append: bool,
    /// Keep the rows that the files hold, and run the rest
    #[arg(long, action = Set, default_value_t)]
    pub resume: bool,
    /// Constant columns to put first
    #[arg(long, value_name = "COLUMN:VALUE,..", value_delimiter = ',', value_parser = words::tag)]
    pub tags: Vec<(String, String)>,
    /// False prints no results; given as true, also prints the resolved options
    #[arg(long)]
    pub verbose: Option<bool>,
    /// Name each kernel before it runs
    #[arg(long, action = Set, default_value_t)]
    pub print_kernel_before_running: bool,
    /// Give a row and a reason for a selected kernel that cannot take the problem
    #[arg(long, action = Set, default_value_t)]
    pub report_not_run: bool,
    /// Sort every report by flops per byte, least first
    #[arg(long, alias = "sort-results", action = Set, default_value_t)]
    pub sort_results_flops_per_byte: bool,
    /// Sort every report by speed, fastest first
    #[arg(long, action = Set, default_value_t)]
    pub sort_results_flops_per_sec: bool,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Suites, tuning and result files")]
pub struct JobFlags {
    /// Run a table of problems through the dispatcher beside the vendor's library; --output writes PATH.suite.csv
    #[arg(long, value_name = "FILE")]
    pub suite: Option<PathBuf>,
    /// With --suite, also find each problem's best kernel
    #[arg(long, action = Set, default_value_t)]
    pub exhaustive: bool,
    // For fitting cost models: only the N best predicted plans, and a CSV of each one's time.
    #[arg(long, hide = true)]
    pub plan_limit: Option<NonZero<usize>>,
    #[arg(long, hide = true)]
    pub plans_output: Option<PathBuf>,
    /// Print a suite of N random shapes, drawn by --seed
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub random_shapes: Option<u32>,
    /// The file that --mode=tune adds to, or that --suite follows [default: OUTPUT.tuning or falchion.tuning, and for --suite none]
    #[arg(long, value_name = "FILE")]
    pub tuning_file: Option<PathBuf>,
    /// The spec of only that file's winners [default: OUTPUT.winners.yaml when tuning, or else beside that file]
    #[arg(long, value_name = "FILE")]
    pub winners_spec: Option<PathBuf>,
    /// The most kernels that --mode=tune proposes and compiles for a problem [default: 24; 0 if kernels are selected]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=10_000))]
    pub new_kernels: Option<u32>,
    /// End tuning after this long, and keep what was found [default: no limit]
    #[arg(long, value_name = "SECONDS", value_parser = words::positive_duration)]
    pub time_budget: Option<f64>,
    /// Tune each gemm for every m in these ranges, in place of its own m
    #[arg(long, value_name = "FIRST-LAST,..", value_delimiter = ',', value_parser = words::m_range)]
    pub m_range: Vec<RangeInclusive<usize>>,
    /// Run every Nth problem, from problem I; 0/N is N/N
    #[arg(long, value_name = "I/N", value_parser = words::shard)]
    pub shard: Option<Shard>,
    /// With --mode=roofline, add the regions that a program saved with falchion-roofline
    #[arg(long, value_name = "FILE,..", value_delimiter = ',')]
    pub regions: Vec<PathBuf>,
    /// Draw this result file into --html-output, and run nothing
    #[arg(long, value_name = "FILE")]
    pub from: Option<PathBuf>,
    /// Join result files into --output, --json-output, --junit-output or --html-output
    #[arg(long, value_name = "FILE,..", value_delimiter = ',')]
    pub merge: Vec<PathBuf>,
    /// Show what changed beyond noise between two result files, and fail on a regression
    #[arg(long, value_name = "OLD,NEW", value_delimiter = ',')]
    pub compare: Vec<PathBuf>,
    /// The least change that --compare reports, where the rows' spreads are smaller [default: 3]
    #[arg(long, value_name = "PERCENT", value_parser = words::not_negative)]
    pub compare_threshold: Option<f64>,
}
