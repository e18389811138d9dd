//! Compiles the kernel sets that cargo features select.

fn main() -> Result<(), falchion_generator::Error> {
    falchion_generator::__private::build_library("specs".as_ref())
}
