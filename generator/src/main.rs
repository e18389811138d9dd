//! The `falchion-generator` command.

fn main() -> std::process::ExitCode {
    falchion_generator::__private::main()
}
