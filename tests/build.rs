//! Builds a spec as a user's crate does.

fn main() -> Result<(), falchion_generator::Error> {
    falchion_generator::Build::new().spec("host/generator/own_spec.yaml").deny_warnings().compile("own_spec")
}
