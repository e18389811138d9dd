//! The cost model's constants.
//!
//! `fit-cost-model`, in the `tests` package, writes these numbers. It fits them together to the measured times of
//! the plans of over a thousand problems, so each is an effective value, not a property of the hardware.
//! Those that serve only grouped products were fitted to estimates of such times, and the five in clocks among the
//! multistage kernels' were counted from their instructions. Those of quantised weights and those of convolutions were
//! each fitted apart, on an H200.
//! `docs/performance.md` gives the data and how well the model picks on other problems.

macro_rules! constants {
    ($($(#[$doc:meta])* $name:ident = $value:literal;)*) => {
        /// A value for each of the cost model's constants. All are positive.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct Constants {
            $($(#[$doc])* pub $name: f64,)*
        }

        /// The values that the dispatcher uses.
        pub const FITTED: Constants = Constants { $($name: $value,)* };

        impl Constants {
            /// Each one with its name, in the order of this file.
            pub fn named(&mut self) -> Vec<(&'static str, &mut f64)> {
                vec![$((stringify!($name), &mut self.$name),)*]
            }
        }
    };
}

constants! {
    // Starting and ending.

    /// From the end of one dependent launch to the end of the next, with next to no work.
    launch_us = 1.01;
    /// More when the next launch cannot set up beside this one.
    late_setup_us = 0.0493;
    /// More when blocks share a multiprocessor.
    crowded_us = 0.0524;
    /// More for each block.
    block_us = 0.00131;
    /// More for a cluster.
    cluster_us = 0.134;
    /// More for ping-pong.
    pingpong_us = 0.069;
    /// For each cluster that starts on the same tile of an operand.
    queued_us = 0.000504;
    /// Extra for that if its lines do not start on 128 bytes.
    split_line_queue = 7.65;
    /// The share of one k-tile's loads that nothing hides.
    first_load = 0.47;
    /// The share of one tile's stores that nothing hides.
    last_store = 0.246;
    /// The share of the L2 prefetch's time that is saved.
    prefetch_gain = 0.0444;

    // How limits overlap: 1 would add them, and infinity would take the largest.

    /// Among the limits of the whole GPU.
    limits_norm = 3.79;
    /// Among those of one multiprocessor.
    sm_norm = 6.99;

    // Loads.

    /// What one multiprocessor can ask for.
    sm_load_bytes_per_us = 179_000.0;
    /// What can pass through its shared memory, from whichever block asked.
    smem_bytes_per_us = 892_000.0;
    /// A byte that wgmma reads there against one that arrives.
    operand_reads = 4.85;
    /// The blocks that join the busiest multiprocessor for each doubling of its room.
    doubling_up = 0.175;
    /// What all can, with requests for the same line merged.
    l2_bytes_per_us = 18_500_000.0;
    /// What a multicast costs again for each further receiver.
    multicast_load = 0.00806;
    /// One turn of a stage, which the pipeline's depth divides.
    load_latency_us = 0.856;
    /// Extra where a stage waits for other blocks too.
    multicast_latency = 0.614;
    /// The least time of a k-tile on wgmma's pipeline, however deep.
    k_tile_us = 0.167;
    /// Extra cost of lines that do not start on 128 bytes.
    split_line_load = 0.679;
    /// Further cost if they do not start on 32.
    split_sector_load = 0.627;
    /// Further cost of such lines in the L2, which merges fewer requests for them.
    split_line_l2 = 0.0729;
    /// Extra cost in the L2 of a cluster that multicasts, which leaves it fewer requests to merge.
    multicast_l2 = 0.0824;
    /// Extra cost in the L2 where neighbours take different slices of k.
    sliced_l2 = 0.65;
    /// The same as clusters drift apart over many tiles.
    drifting_l2 = 0.0646;
    /// Extra cost of TMA lines under 128 bytes.
    narrow_load = 3.19;
    /// For each 128 bytes past the end of k.
    zero_fill_us = 0.0000102;
    /// The same where those are whole lines.
    zero_line_us = 0.00000922;

    // Convolutions' loaders.

    /// The cost of a byte in lines that indices pick.
    picked_load = 2.48;
    /// A line of windows against one of a matrix.
    window_load = 1.13;
    /// How much narrow and split lines count there, against a matrix's.
    window_edges = 0.181;
    /// Extra cost of such a line of 32 bytes or fewer.
    short_window = 0.726;
    /// Extra cost of a line that TMA partly fills with zeros.
    partial_line = 1.19;
    /// Such a line against a matrix's in the L2, which merges fewer requests for them.
    window_l2 = 0.937;
    /// A multiprocessor's clocks for gathering 32 pieces of 16 bytes.
    gather_piece_clocks = 15.0;
    /// The same for 32 single elements that have coordinates.
    gather_element_clocks = 4.54;
    /// The same for those of a plain matrix.
    plain_element_clocks = 3.58;
    /// The issue slots that go unused meanwhile, as further blocks on each multiprocessor.
    idle_blocks = 0.661;
    /// A block's wait for a gathered operand in each k-tile.
    gather_wait_us = 0.0631;
    /// More if it passes through registers.
    register_wait_us = 0.126;
    /// Its wait for each tile's first gathers.
    gather_tile_us = 1.25;

    // Memory.

    /// Of the bandwidth on paper, before the costs below.
    memory_efficiency = 0.995;
    /// A written byte against a read one.
    write_cost = 1.13;
    /// Extra cost of reading only 128 bytes of a line in a k-tile.
    short_runs = 0.0964;
    /// Extra cost for each doubling, up to 8, of the clusters that read the same bytes.
    many_readers = 0.206;
    /// Extra for that, for each doubling of the blocks in a cluster that load different parts of them.
    in_step = 0.447;
    /// Extra cost for the share of multiprocessors that ask for nothing.
    idle_readers = 0.109;
    /// Extra cost for the share of time that the others wait for the busiest.
    uneven_readers = 0.0598;
    /// The share of the L2 that keeps operands for clusters that come to them later.
    l2_share_held = 0.414;
    /// A byte that they then read again against one that is read first.
    reread_cost = 0.899;
    /// How much of the L2's time comes out of memory's.
    l2_interference = 0.0206;
    /// The repack kernel's launch and ramp.
    repack_us = 2.96;
    /// Its time over that of its bytes at the bandwidth on paper.
    repack_slowdown = 0.932;

    // wgmma.

    /// The clock, before the power limit.
    wgmma_clocks_per_us = 1_680.0;
    /// Between instructions that add to the same accumulators.
    wgmma_latency_clocks = 58.7;
    /// Of promoting fp8 accumulators.
    promotion_slowdown = 1.12;
    /// Of Kahan's sums of limbs, unless a third consumer hides them.
    compensation_slowdown = 1.39;
    /// The same with block scales.
    block_scale_slowdown = 1.17;
    /// The same with a scale for each column.
    column_scale_slowdown = 1.96;
    /// What 128 rows lose for each instruction while they are scaled.
    scaling_wait_clocks = 15.0;
    /// More for each run of columns that has a scale of its own.
    span_clocks = 2.9;
    /// Of passing A through registers.
    gathering_slowdown = 1.09;
    /// Of a third warpgroup, which breaks near ties in favour of two.
    third_consumer_slowdown = 1.01;
    /// A scheduler's clocks for each instruction that turns quantised weights.
    turning_clocks = 1.1;
    /// For a wgmma that takes those from registers.
    register_operand_clocks = 15.4;
    /// More for each of its columns.
    accumulator_clocks = 0.217;
    /// For an `mma.sync` in its place, with its read of B.
    warp_mma_clocks = 8.78;
    /// Extra for all that with one warp to a scheduler.
    lone_warp = 0.12;
    /// Extra where a grid of every multiprocessor leaves room for second blocks.
    turning_twice = 0.102;
    /// The same in clusters.
    turning_in_clusters = 0.138;
    /// How that overlaps with the tensor cores' work.
    turning_norm = 10.0;
    /// What splitting k across clusters costs more with those weights and a few tokens, from the residuals on an H100.
    quantised_split_us = 0.35;
    /// The power of their MMAs over dense ones'.
    quantised_power = 0.95;
    /// More for each instruction that turns them, over the tile's width.
    turning_power = 0.385;
    /// The power limit in 16-bit flops, if no operand had to move.
    peak_flops_per_us = 1_030_000_000.0;
    /// Extra power for reading shared memory.
    smem_power = 0.0837;
    /// Extra power for reading the L2.
    l2_power = 0.0159;

    // wgmma's epilogue.

    /// Draining the MMAs and finding the next tile.
    tile_us = 0.281;
    /// For each 1,024 plain accumulators of a warp.
    subtile_us = 0.141;
    /// Extra, in plain subtiles, for a bias or ReLU.
    light_epilogue = 3.27;
    /// The same for special functions.
    heavy_epilogue = 4.94;
    /// The same for one that stores fp8 with block scales.
    quantising_epilogue = 3.0;
    /// More for either where integer accumulators become floats.
    converting_accumulators = 2.5;
    /// Extra for C.
    reading_c = 1.91;
    /// Waiting for each subtile of C.
    c_subtile_us = 0.287;
    /// Waiting for the first values of a bias or a scale.
    vector_us = 0.221;
    /// The same for an unaligned D.
    storing_without_tma = 2.77;
    /// What one multiprocessor can store.
    sm_store_bytes_per_us = 43_400.0;
    /// Extra cost of lines that do not start on 128 bytes.
    split_line_store = 0.0284;
    /// Further cost if they do not start on 32.
    split_sector_store = 0.655;
    /// Extra cost for each halving of a TMA line under 128 bytes.
    narrow_store = 0.224;
    /// A byte that the vector sink stores against one of TMA's.
    vector_store = 0.798;
    /// Extra, in plain subtiles, for that sink.
    vector_subtile = 0.62;

    // The multistage kernels.

    /// CUDA cores' time over that on paper.
    ffma_slowdown = 1.1;
    /// The same for f64 tensor cores.
    dmma_slowdown = 0.847;
    /// The same for `mma.sync`, against wgmma's rate.
    mma_slowdown = 0.952;
    /// The same for `wmma`.
    wmma_slowdown = 5.04;
    /// Extra for reading shared memory.
    fragment_loads = 0.0944;
    /// Extra with fewer than two warps to a scheduler.
    few_warps = 0.039;
    /// Extra for each operand that is copied an element at a time.
    element_copies = 0.053;
    /// A multiprocessor's clocks for converting an f32 to f64.
    widening_clocks = 0.0311;
    /// The same for issuing a warp's copy.
    copy_clocks = 6.4;
    /// The same for the rest of a warp's k-tile.
    warp_k_tile_clocks = 8.47;
    /// The same for finding, opening and storing its tile.
    warp_tile_clocks = 56.6;
    /// More if the tile is larger than D.
    ragged_tile_clocks = 73.6;
    /// For each tile whose warps along k add their accumulators.
    warp_reduction_us = 0.527;
    /// For each 1,024 elements of a C that was not prefetched.
    direct_c_us = 0.413;
    /// Extra cost in memory of copying only 128 bytes of each line. It grows with the square of the shortness.
    short_lines = 0.192;
    /// For each k-tile.
    block_barrier_us = 0.033;
    /// Filling the pipeline for each tile.
    direct_tile_us = 1.25;
    /// For each 1,024 accumulators of a tile.
    direct_store_us = 0.205;
    /// A multiprocessor's time for as many that leave in whole sectors.
    sector_store_us = 0.0258;
    /// The same where each finds its own place.
    element_store_us = 0.0518;
    /// A warp's waits for as many of those.
    element_wait_us = 0.895;
    /// The same where its columns reach past D.
    ragged_wait_us = 1.63;

    // The direct and halo kernels. An issue is an instruction of one warp.

    /// How the limits of one multiprocessor overlap.
    team_norm = 2.5;
    /// What one multiprocessor can load from the L2.
    team_load_bytes_per_clock = 45.0;
    /// What all of them can.
    team_l2_bytes_per_us = 5_290_000.0;
    /// The share of the memory's bandwidth on paper that they reach.
    team_memory_efficiency = 0.802;
    /// The split-K reduction kernel's reading of each part.
    team_reduction_us_per_slice = 0.021;
    /// The traffic of all parts.
    team_reduction_us_per_kib = 0.000524;
    /// A multiprocessor's time for an issue of a direct kernel.
    direct_issue_clocks = 0.332;
    /// For each value that is widened.
    widening_issues = 1.11;
    /// For each load and store.
    direct_access_issues = 2.76;
    /// More for each row of a strip.
    direct_strip_issues = 40.5;
    /// More for starting on a strip.
    direct_column_issues = 117.0;
    /// More for each item.
    direct_item_issues = 63.4;
    /// More for that in dgrad.
    direct_dgrad_issues = 26.6;
    /// The L1's time for each line that a warp touches.
    direct_line_clocks = 1.3;
    /// A warp's wait for an item's first loads.
    direct_wait_clocks = 520.0;
    /// Its wait for a strip's first.
    direct_column_wait_clocks = 699.0;
    /// Its wait for each row's.
    direct_strip_wait_clocks = 351.0;
    /// The same with two stages.
    direct_prefetched_wait_clocks = 151.0;
    /// Its time for each issue.
    direct_issue_wait = 1.77;
    /// Loading a block's filters.
    direct_setup_clocks = 1_750.0;
    /// More for each weight that a thread loads.
    direct_weight_clocks = 618.0;
    /// Adding a block's slots in wgrad.
    direct_hand_in_clocks = 4_310.0;
    /// A multiprocessor's time for an issue of a halo kernel.
    halo_issue_clocks = 0.33;
    /// For each step, beside its loads and MMAs.
    halo_step_issues = 11.7;
    /// For each fragment that is stored.
    halo_store_issues = 11.1;
    /// More for each phase of a tile.
    halo_tile_issues = 100.0;
    /// For each copy of a piece.
    halo_copy_issues = 13.9;
    /// Shared memory's time for each matrix that is read.
    halo_read_clocks = 1.22;
    /// The L1's for each fragment that is stored.
    halo_store_clocks = 20.3;
    /// And for each piece that is copied.
    halo_copy_clocks = 0.253;
    /// The tensor cores' time for an MMA.
    halo_mma_clocks = 1.61;
    /// A block's wait for a tile.
    halo_wait_clocks = 915.0;
    /// A warp's wait in each step.
    halo_step_wait_clocks = 45.2;
    /// Its time for each issue.
    halo_issue_wait = 4.34;
    /// Extra cost of loading one piece of each pixel. It falls as there are more.
    halo_short_pixels = 1.31;
    /// Loading the first tile.
    halo_setup_clocks = 2_320.0;
    /// More for each piece of the filters that a thread loads.
    halo_filter_clocks = 274.0;
    /// Extra for that if it goes by the element.
    halo_narrow_filter = 1.11;
    /// Handing in each of a warp's fragments in wgrad.
    halo_hand_in_clocks = 274.0;

    // Adding partial sums.

    /// Through distributed shared memory, for each tile.
    cluster_reduction_us = 0.0655;
    /// And for its size.
    cluster_reduction_us_per_kib = 0.0147;
    /// Extra for each block past two.
    cluster_reduction_block = 0.783;
    /// Through the workspace: the fence and the counter's round trip.
    hand_in_us = 0.794;
    /// The last arrival reading each part.
    gather_us_per_part = 0.0938;
    /// And for its size.
    gather_us_per_kib = 0.0156;
    /// Extra for that size in a multistage kernel, if one warp held the whole tile.
    lone_gatherer = 6.37;
    /// Extra when slices reach over two tiles, and so hand in twice.
    straddling = 0.956;
    /// The traffic of all parts.
    partials_us_per_kib = 0.000263;
    /// The split-K reduction kernel's launch.
    reduction_us = 1.44;
    /// Its reading of each part.
    reduction_us_per_slice = 0.00648;
    /// The traffic of all parts.
    reduction_us_per_kib = 0.000498;
}
