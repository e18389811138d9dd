//! One call of an operation, with its addresses.

#![expect(unsafe_code, reason = "PyTorch's memory and streams arrive as addresses")]

mod experts;

use falchion::{
    ArrayGemm, Blas3, Choice, Conv, ConvKind, Error, Gemm, GroupRows, GroupedGemm, Handle, Matrix, MatrixArray,
    MatrixMut, OnStream, PackedMatrix, Quantise, Result, ScaledMatrix, SparseMatrix, Workspace,
};

use crate::description::{self, Description, Form, Geometry, Options, Packing, Role, Triangle, Word};

/// Only `Operation::run` makes one, whose caller vouches for the addresses.
pub struct Call<'a> {
    pub operation: &'a Description,
    pub addresses: &'a [u64],
    pub choice: Choice,
    pub handle: &'a Handle,
    pub stream: OnStream<'a>,
    /// Its address and its size.
    pub workspace: (u64, usize),
}

impl<'a> Call<'a> {
    pub fn run(&self) -> Result<usize> {
        let (a, b, d) = (|| self.input(&Role::A), || self.input(&Role::B), || self.result());
        let ends = || GroupRows::DeviceEnds(self.input(&Role::Ends));
        match &self.operation.form {
            &Form::Dense(packing) => self.enqueue(&self.product(packing).choice(self.choice)),
            &Form::Dequantise(packing) => self.stream.dequantise(&self.packed(&Role::B, packing), d()).map(|()| 0),
            Form::Sparse => self.enqueue(&self.gemm(Gemm::sparse(self.sparse(), b(), d())).choice(self.choice)),
            &Form::Grouped(packing) => {
                let grouped = match self.optional(&Role::Indices) {
                    Some(indices) => GroupedGemm::gathered(self.product(packing), ends(), indices),
                    None => GroupedGemm::stacked(self.product(packing), ends()),
                };
                self.enqueue(&grouped.choice(self.choice))
            }
            Form::AlongK => self.enqueue(&GroupedGemm::along_k(self.product(None), ends()).choice(self.choice)),
            Form::Array => self.enqueue(&self.array_gemm()),
            Form::Quantise => self.enqueue(&Quantise::new(a(), d(), self.output(&Role::D.blocks()))),
            Form::Route => self.enqueue(&self.route()),
            Form::Combine => self.enqueue(&self.combine()),
            &Form::Moe(packings) => self.enqueue(&self.moe(packings)),
            &Form::MoeGradient(packings) => self.enqueue(&self.moe_gradient(packings)),
            Form::Conv2d(geometry) => self.enqueue(&self.conv(geometry)),
            Form::Conv3d(geometry) => self.enqueue(&self.conv(geometry)),
            Form::RankK(it) => self.enqueue(&self.blas3(it, Blas3::rank_k(it.fill.0, a(), d()))),
            Form::Rank2K(it) => self.enqueue(&self.blas3(it, Blas3::rank_2k(it.fill.0, a(), b(), d()))),
            Form::Symm(it) => self.enqueue(&self.blas3(it, Blas3::symm(it.side.0, it.fill.0, a(), b(), d()))),
            Form::Trmm(it) => {
                self.enqueue(&self.blas3(it, Blas3::trmm(it.side.0, it.fill.0, it.diagonal.0, a(), b(), d())))
            }
        }
    }

    fn enqueue(&self, operation: &impl falchion::Operation) -> Result<usize> {
        // SAFETY: see the type.
        let mut workspace = unsafe { Workspace::from_raw(self.workspace.0, self.workspace.1) };
        match self.stream.run_with(operation, &mut workspace) {
            // Nothing was launched, so this must not be 0 even if the plan has just been forgotten.
            Err(Error::InvalidArgument { argument: "workspace", .. }) => {
                Ok(self.handle.plan(operation)?.workspace_bytes().max(1))
            }
            outcome => outcome.map(|()| 0),
        }
    }

    fn operand(&self, role: &Role) -> (u64, description::Matrix) {
        let position = self.operation.position(role).expect("the package gives each form its operands");
        (self.addresses[position], self.operation.operands[position].1)
    }

    fn input(&self, role: &Role) -> Matrix<'a> {
        let (address, matrix) = self.operand(role);
        // SAFETY: see the type.
        let view = unsafe { Matrix::from_raw(address, matrix.dtype.0, matrix.shape()) };
        if matrix.is_conjugated { view.conjugated() } else { view }
    }

    fn optional(&self, role: &Role) -> Option<Matrix<'a>> {
        self.operation.position(role).map(|_| self.input(role))
    }

    fn sparse(&self) -> SparseMatrix<'a> {
        let (address, matrix) = self.operand(&Role::A);
        // SAFETY: see the type.
        unsafe { SparseMatrix::from_raw(address, matrix.dtype.0, matrix.shape().rows(), matrix.shape().columns()) }
    }

    fn packed(&self, role: &Role, packing: Packing) -> PackedMatrix<'a> {
        // SAFETY: see the type.
        unsafe { PackedMatrix::from_raw(self.operand(role).0, packing.shape()) }
    }

    /// `codes` with the scales of `role`, if it has any.
    fn scaled(&self, role: &Role, codes: Matrix<'a>) -> Option<ScaledMatrix<'a>> {
        self.optional(&role.blocks()).map(|scales| ScaledMatrix::new(codes, scales))
    }

    fn product(&self, packing: Option<Packing>) -> Gemm<'a> {
        let (a, d, up) = (self.input(&Role::A), self.result(), self.optional(&Role::Up).into_iter());
        let weights = |role| self.scaled(&role, self.optional(&role)?.transposed());
        self.gemm(match (packing, self.scaled(&Role::A, a.clone()).zip(weights(Role::B))) {
            (Some(packing), _) => {
                let up = up.map(|_| self.packed(&Role::Up, packing));
                up.fold(Gemm::packed(a, self.packed(&Role::B, packing), d), Gemm::packed_up)
            }
            (None, Some((a, b))) => weights(Role::Up).into_iter().fold(Gemm::scaled(a, b, d), Gemm::scaled_up),
            (None, None) => up.fold(Gemm::new(a, self.input(&Role::B), d), Gemm::up),
        })
    }

    fn output(&self, role: &Role) -> MatrixMut<'a> {
        let (address, matrix) = self.operand(role);
        // SAFETY: see the type.
        unsafe { MatrixMut::from_raw(address, matrix.dtype.0, matrix.shape()) }
    }

    fn result(&self) -> MatrixMut<'a> {
        match self.operation.position(&Role::Unstored).map(|position| self.operation.operands[position].1) {
            Some(matrix) => MatrixMut::placeholder(matrix.dtype.0, matrix.shape()),
            None => self.output(&Role::D),
        }
    }

    fn gemm(&self, mut gemm: Gemm<'a>) -> Gemm<'a> {
        let Description { operands, options, .. } = self.operation;
        for (Word(role), _) in operands {
            gemm = match role {
                Role::C => gemm.complex_add(options.beta, self.input(role)),
                Role::Bias => gemm.bias(self.input(role)),
                Role::ScaleA => gemm.scale_a(self.input(role)),
                Role::ScaleB => gemm.scale_b(self.input(role)),
                Role::ScaleD => gemm.scale_d(self.input(role)),
                Role::Vector(name) => gemm.vector(name, self.input(role)),
                Role::Matrix(name) => gemm.matrix(name, self.input(role)),
                Role::Output(name) => gemm.output(name, self.output(role)),
                Role::Blocks(of) if **of == Role::D => gemm.quantised(self.output(role)),
                _ => continue,
            };
        }
        gemm = options.scalars.iter().fold(gemm, |gemm, (name, value)| gemm.scalar(name, *value));
        gemm = options.custom.as_deref().into_iter().fold(gemm, Gemm::custom);
        gemm = match (options.activation, options.gate) {
            (Some(Word(activation)), Some(Word(pairing))) => gemm.gated(activation, pairing),
            (Some(Word(activation)), None) => gemm.activation(activation),
            (None, _) => gemm,
        };
        if options.is_residual {
            gemm = gemm.residual();
        }
        gemm.complex_alpha(options.alpha).precision(options.precision.0)
    }

    fn conv<const RANK: usize>(&self, geometry: &Geometry<RANK>) -> Conv<'a> {
        let Description { operands, options, .. } = self.operation;
        let pass = match geometry.conv_kind.0 {
            ConvKind::Fprop => Conv::fprop,
            ConvKind::Dgrad => Conv::dgrad,
            ConvKind::Wgrad => Conv::wgrad,
        };
        let mut conv = pass(geometry.shape(), self.input(&Role::A), self.input(&Role::B), self.result());
        for (Word(role), _) in operands {
            conv = match role {
                Role::C => conv.add(options.beta.re, self.input(role)),
                Role::Bias => conv.bias(self.input(role)),
                Role::Vector(name) => conv.vector(name, self.input(role)),
                Role::Matrix(name) => conv.matrix(name, self.input(role)),
                Role::Output(name) => conv.output(name, self.output(role)),
                _ => continue,
            };
        }
        conv = options.scalars.iter().fold(conv, |conv, (name, value)| conv.scalar(name, *value));
        conv = options.custom.as_deref().into_iter().fold(conv, Conv::custom);
        conv.alpha(options.alpha.re).precision(options.precision.0).choice(self.choice)
    }

    fn array_gemm(&self) -> ArrayGemm<'a> {
        let [a, b, d] = [Role::A, Role::B, Role::D].map(|role| {
            let (address, matrix) = self.operand(&role);
            MatrixArray::from_raw(address, matrix.batch_count, matrix.dtype.0, matrix.shape().batched(1, 0))
        });
        // SAFETY: see the type.
        unsafe { ArrayGemm::new(a, b, d) }.choice(self.choice)
    }

    fn blas3(&self, triangle: &Triangle, product: Blas3<'a>) -> Blas3<'a> {
        let Options { alpha, beta, precision, .. } = self.operation.options;
        let product = if triangle.is_hermitian { product.hermitian() } else { product };
        let product = product.complex_alpha(alpha).precision(precision.0).choice(self.choice);
        self.optional(&Role::C).into_iter().fold(product, |product, c| product.complex_add(beta, c))
    }
}
