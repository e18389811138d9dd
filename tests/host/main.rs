//! The tests that need no GPU.

mod c_api;
mod engine;
mod generator;
mod launch;
mod library;
mod profiler;
mod roofline;
