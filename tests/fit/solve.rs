//! Finds the constants, by least squares on logarithms: of times, and of each constant over its present value.
//!
//! What matters is the order of a problem's fastest plans. So those count most, and an error that they all share
//! counts little. The last pass adds the loss of the plan that the model picks.

use anyhow::{Result, anyhow, bail};
use falchion::__private::{Constants, FITTED};
use falchion::Device;
use rmpfit::{MPConfig, MPFitter, MPPar, MPResult};

use crate::timings::{Problem, Timings};

/// A plan counts e times less for each such step behind the fastest, or behind the model's pick.
const NEAR_BEST: f64 = 0.07;
const NEAR_PICK: f64 = 0.04;
/// What a plan that is far behind both still counts.
const FAR: f64 = 0.03;
/// The share of a problem's mean error that is forgiven.
const FORGIVEN: f64 = 0.7;
/// The pull towards the present values, which keeps a constant in place where the times say nothing about it.
const PULL: f64 = 0.1;
/// Plans that are predicted within about this much of each other share the pick, which makes its loss smooth.
const TIE: f64 = 0.015;
/// A pick's loss counts by its square up to about this, and in proportion beyond.
const SMALL_LOSS: f64 = 0.02;
/// What the pick's loss counts in each pass. Every pass weighs the plans afresh.
const PASSES: [f64; 3] = [0.0, 0.0, 0.3];
const ITERATIONS: usize = 5;

/// The constants that suit the files which are not held out. If `only` names any, the others stay as they are.
pub fn fit(files: &[Timings], device: &Device, only: &[String]) -> Result<Constants> {
    let names: Vec<_> = FITTED.clone().named().into_iter().map(|(name, _)| name.to_owned()).collect();
    if let Some(unknown) = only.iter().find(|name| !names.contains(name)) {
        bail!("the cost model has no constant `{unknown}`; their names are in library/src/cost/fitted.rs");
    }
    let step = |name| MPPar { step: 1e-3, fixed: !only.is_empty() && !only.contains(name), ..MPPar::new() };
    let mut logs = vec![0.0; names.len()];
    for pick_weight in PASSES {
        let (constants, fitted) = (scaled(&logs), files.iter().filter(|file| file.source.weight > 0.0));
        let problems = fitted.flat_map(|file| file.problems.iter().map(|problem| (problem, file.source.weight)));
        let mut pass = Pass {
            device,
            targets: problems.map(|(problem, weight)| Target::new(problem, weight, device, &constants)).collect(),
            pick_weight,
            steps: names.iter().map(step).collect(),
            config: MPConfig { max_iter: ITERATIONS, ftol: 1e-3, ..MPConfig::new() },
        };
        pass.mpfit(&mut logs).map_err(|error| anyhow!("the fit failed: {error}"))?;
    }
    Ok(scaled(&logs))
}

fn scaled(logs: &[f64]) -> Constants {
    let mut constants = FITTED;
    constants.named().into_iter().zip(logs).for_each(|((_, value), log)| *value *= log.exp());
    constants
}

/// How far each time lies behind the least, as a logarithm.
fn lags(times: &[f64]) -> impl Iterator<Item = f64> {
    let least = times.iter().copied().fold(f64::INFINITY, f64::min);
    times.iter().map(move |time| (time / least).ln())
}

fn mean(values: &[f64], weights: &[f64]) -> f64 {
    values.iter().zip(weights).map(|(value, weight)| value * weight).sum::<f64>() / weights.iter().sum::<f64>()
}

/// A problem as one pass sees it.
struct Target<'a> {
    problem: &'a Problem,
    weight: f64,
    /// For each sample, the logarithm of its loss, and how much its error counts.
    losses: Vec<f64>,
    shares: Vec<f64>,
}

impl<'a> Target<'a> {
    fn new(problem: &'a Problem, weight: f64, device: &Device, constants: &Constants) -> Self {
        let losses: Vec<_> = problem.samples.iter().map(|sample| problem.loss(sample).ln()).collect();
        let predictions = problem.predictions_us(device, constants);
        let share = |(index, lag): (usize, f64)| match problem.samples[index].is_lone && index > 0 {
            true => 0.0,
            false => (-losses[index] / NEAR_BEST).exp() + (-lag / NEAR_PICK).exp() + FAR,
        };
        let shares = lags(&predictions).enumerate().map(share).collect();
        Self { problem, weight, losses, shares }
    }

    /// The mean loss of the plans that share the pick, if they lag so.
    fn pick_loss(&self, lags: impl Iterator<Item = f64>) -> f64 {
        mean(&self.losses, &lags.map(|lag| (-lag / TIE).exp()).collect::<Vec<_>>())
    }

    /// One for each sample, then one for the pick.
    fn residuals(&self, predictions: &[f64], pick_weight: f64) -> Vec<f64> {
        let samples = self.problem.samples.iter().zip(predictions);
        let errors: Vec<_> = samples.map(|(sample, predicted_us)| (predicted_us / sample.measured_us).ln()).collect();
        let (forgiven, all) = (FORGIVEN * mean(&errors, &self.shares), self.shares.iter().sum::<f64>());
        let weigh = |(error, share): (&f64, &f64)| (self.weight * share / all).sqrt() * (error - forgiven);

        // Ties cost even a true model something. Without that part, there is no gain in overstating differences.
        let excess = (self.pick_loss(lags(predictions)) - self.pick_loss(self.losses.iter().copied())).max(0.0);
        let pick = excess * (self.weight * pick_weight / (excess + SMALL_LOSS)).sqrt();
        errors.iter().zip(&self.shares).map(weigh).chain([pick]).collect()
    }
}

struct Pass<'a> {
    device: &'a Device,
    targets: Vec<Target<'a>>,
    pick_weight: f64,
    steps: Vec<MPPar>,
    config: MPConfig,
}

impl MPFitter for Pass<'_> {
    fn eval(&mut self, logs: &[f64], deviates: &mut [f64]) -> MPResult<()> {
        let constants = scaled(logs);
        let residuals = self.targets.iter().flat_map(|target| {
            target.residuals(&target.problem.predictions_us(self.device, &constants), self.pick_weight)
        });
        let residuals = residuals.chain(logs.iter().map(|log| PULL * log));
        deviates.iter_mut().zip(residuals).for_each(|(deviate, residual)| *deviate = residual);
        Ok(())
    }

    fn number_of_points(&self) -> usize {
        self.targets.iter().map(|target| target.shares.len() + 1).sum::<usize>() + self.steps.len()
    }

    fn config(&self) -> &MPConfig {
        &self.config
    }

    fn parameters(&self) -> &[MPPar] {
        &self.steps
    }
}
