//! Compiles the sweep's winners.

fn main() -> Result<(), falchion_generator::Error> {
    falchion_generator::Build::new().spec("winners.yaml").compile("winners")
}
