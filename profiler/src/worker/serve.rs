//! The worker process: takes steps until its standard input ends.

use std::io::{self, Write};
use std::sync::mpsc;
use std::{process, thread};

use falchion::jit;
use serde_json::{Value, json};

use super::backend::{Backend, Bench};
use super::protocol::{Entrant, REPLY, Request, Step, Trouble};
use crate::engine::{Error, Result};
use crate::kind;

/// Answers requests, and exits when the sweep closes the pipe or dies.
pub fn serve(backend: &dyn Backend) -> ! {
    let (sender, lines) = mpsc::channel();
    // On a thread of its own, so that a worker with a hung kernel does not outlive its sweep.
    thread::spawn(move || {
        let _ = io::stdin().lines().map_while(io::Result::ok).try_for_each(|line| sender.send(line));
        process::exit(0)
    });
    let mut bench = None;
    for line in lines {
        let request = serde_json::from_str(&line).map_err(|error| Error::Invalid(format!("not a request: {error}")));
        let reply = request.and_then(|request| answer(backend, &mut bench, request)).map_err(Trouble::from);
        if writeln!(io::stdout(), "{REPLY}{}", json!(reply)).is_err() {
            break;
        }
    }
    // Without dropping the bench, which would wait for a hung kernel.
    process::exit(0)
}

fn answer<'a>(backend: &'a dyn Backend, bench: &mut Option<Box<dyn Bench + 'a>>, request: Request) -> Result<Value> {
    let Request { setup, kind, case, entrants, step } = request;
    let malformed = || Error::Invalid("the worker was asked for a step out of order".into());
    let (kind, first) = kind::named(&kind).zip(entrants.first()).ok_or_else(malformed)?;
    if matches!(step, Step::Prepare) {
        // The old operands go first, to make room.
        *bench = None;
        *bench = Some(match first {
            Entrant::Host => backend.on_host(&setup, kind, &case)?,
            _ => backend.on_gpu(&setup, kind, &case)?,
        });
    }
    let bench = bench.as_ref().ok_or_else(malformed)?;
    Ok(match step {
        Step::Prepare => Value::Null,
        Step::Learn(spec, tuning) => json!(learn(&**bench, spec.as_deref(), tuning.as_deref())?),
        Step::Launch(options) => json!(bench.launch(first, options.as_ref())?),
        Step::Time(method) => json!(bench.time(&entrants, &method)?),
        Step::Survey(keep) => json!(bench.survey(&entrants, keep)?),
        Step::Name => json!(bench.name(first)?),
        Step::Count(arithmetic) => json!(bench.count(first, arithmetic)?),
        Step::Save(prefix) => json!(bench.save(&prefix)?),
    })
}

fn learn(bench: &dyn Bench, spec: Option<&str>, tuning: Option<&str>) -> Result<()> {
    let compiled = spec.map(jit::compile_text).transpose().map_err(|error| Error::Invalid(error.to_string()))?;
    bench.change_dispatcher(&|dispatcher| {
        compiled.iter().for_each(|compiled| dispatcher.add_kernels(compiled.kernels()));
        Ok(tuning.map_or(Ok(()), |text| dispatcher.set_tuning(text.parse()?))?)
    })
}
