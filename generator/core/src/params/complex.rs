//! What a complex product has besides a real one's parameters.

constants! {
    /// The names and values of the constants that complex kernels share with the host.
    COMPLEX_CONSTANTS:
    /// `Epilogue::flags`: the kernel's A stands for its conjugate.
    FLAG_CONJUGATES_A = 131072;
    /// `Epilogue::flags`: its B does.
    FLAG_CONJUGATES_B = 262144;
    /// `Epilogue::flags`: D's diagonal is real.
    FLAG_HERMITIAN = 524288;
    /// The slot of `Epilogue::scalars` that has alpha's imaginary part.
    SCALAR_ALPHA_IM = 0;
    /// The one that has beta's.
    SCALAR_BETA_IM = 1;
}
