//! The tests that need no GPU.

mod c_api;
#[path = "../checkpoints.rs"]
mod checkpoints;
#[cfg(unix)]
mod disk;
mod engine;
#[path = "../epilogues.rs"]
mod epilogues;
mod fit;
mod generator;
mod launch;
mod layers;
mod library;
mod manual;
mod profiler;
mod roofline;
mod surface;
mod tuner;
