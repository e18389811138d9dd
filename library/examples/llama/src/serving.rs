//! What a real job adds to the bare products: a new m with every prompt, and other kernels on the GPU.

use std::time::Instant;

use example_bench::{Bench, Call, Checklist, Result, median};
use falchion::Handle;

use crate::cublaslt::CublasLt;
use crate::{LAYER, Program, fastest, layer, same_bits};

const LONGEST_PROMPT: usize = 1500;
/// About what NCCL's kernels hold.
const HELD: u32 = 16;

/// Times the host in calls whose m the handle has never met.
pub fn new_prompts(program: &Program, bench: &Bench, list: &Checklist) -> Result {
    let (stream, handle) = (&program.stream, Handle::new(&program.stream)?);
    for projection in &LAYER {
        let mut set = bench.operands([LONGEST_PROMPT, projection.n, projection.k])?;
        let call_us = |m| {
            stream.synchronize()?;
            let start = Instant::now();
            layer::linear(
                &handle,
                stream,
                [m, projection.n, projection.k],
                [&set.x, &set.w],
                projection.beta,
                &mut set.y,
            )?;
            Ok(start.elapsed().as_secs_f64() * 1e6)
        };
        let (name, us) = (projection.name, median((1..=LONGEST_PROMPT).map(call_us).collect::<Result<_>>()?));
        list.report(format!(
            "{name}: the median call with a new m, up to {LONGEST_PROMPT}, takes {us:.1} us of host time"
        ));
    }
    Ok(())
}

/// Times large products on the whole GPU, and beside a kernel that holds part of it.
pub fn busy_gpu(program: &Program, peer: &CublasLt, bench: &Bench, list: &mut Checklist) -> Result {
    for side in [4096, 8192] {
        let mut rotation = bench.rotation([side; 3])?;
        rotation.truncate(2);
        let algorithm = fastest(peer, bench, 0.0, &mut rotation)?;
        let calls: [Call<'_>; 2] = [&|set| program.run(0.0, set), &|set| peer.run(&algorithm, 0.0, set)];
        let bursts = bench.bursts(&mut rotation, &calls)?;
        let (bits, _) = bench.repeat(&mut rotation[0], 2, calls[0])?;
        let alone = bench.time(&bursts, 15)?;
        let (busy, (busy_bits, repeats)) =
            bench.beside(HELD, || Ok((bench.time(&bursts, 15)?, bench.repeat(&mut rotation[0], 20, calls[0])?)))?;
        list.report(format!(
            "{side}³ takes {:.1} us alone and {:.1} with {HELD} multiprocessors held; cuBLASLt takes {:.1} and {:.1}",
            alone[0], busy[0], alone[1], busy[1]
        ));
        list.check(repeats && same_bits(&bits, &busy_bits), "its bits are the same either way");
    }
    Ok(())
}
