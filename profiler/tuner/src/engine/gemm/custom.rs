//! A spec's own epilogue in a case.

use std::sync::Arc;

use falchion::{CustomEpilogue, EpilogueMatrix, Instance, VectorInput};
use falchion_generator::__private::Expression;
use serde::{Deserialize, Serialize};

use crate::engine::{Error, Result};

/// Distinct values near 1.
const SCALARS: [f64; 4] = [0.75, 1.25, 0.5, 1.5];

/// A spec's own epilogue, with values for its scalars. Its vectors are f32, and its matrices have no padding.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Custom {
    #[serde(with = "declaration")]
    expression: Arc<Expression>,
    /// The scalars that it reads besides alpha and beta.
    pub scalars: Vec<f64>,
    /// Whether its matrices and outputs have the layout that D has not.
    pub is_transposed: bool,
    /// From an aligned address to the first element of each of those.
    pub offset: u64,
}

impl Custom {
    /// Parses `epilogue`.
    pub fn new(epilogue: &CustomEpilogue) -> Result<Self> {
        let expression = Expression::parse(epilogue).map_err(|error| Error::Invalid(error.to_string()))?;
        let scalars = SCALARS[..epilogue.scalars.len()].into();
        Ok(Self { expression: expression.into(), scalars, is_transposed: false, offset: 0 })
    }

    /// A kernel's, if it has one.
    pub fn of_instance(instance: &Instance) -> Option<Self> {
        instance.epilogue.as_ref().map(|epilogue| Self::new(epilogue).expect("its kernel was generated from it"))
    }

    /// Moves its matrices and outputs.
    #[must_use]
    pub fn laid_out(self, is_transposed: bool, offset: u64) -> Self {
        Self { is_transposed, offset, ..self }
    }

    /// Its steps.
    pub fn expression(&self) -> &Expression {
        &self.expression
    }

    /// What it declares and implies.
    pub fn definition(&self) -> &CustomEpilogue {
        self.expression.epilogue()
    }
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        (self.definition(), &self.scalars, self.is_transposed, self.offset)
            == (other.definition(), &other.scalars, other.is_transposed, other.offset)
    }
}

/// Serialises what a spec says. The rest follows from parsing it again.
mod declaration {
    use serde::{Deserializer, Serializer, de};

    use super::*;

    /// Names, each with an axis or a type.
    type Names = Vec<(String, Option<String>)>;

    pub fn serialize<S: Serializer>(expression: &Expression, serializer: S) -> Result<S::Ok, S::Error> {
        let own = expression.epilogue();
        let vectors: Vec<_> = own.vectors.iter().map(|it| (&it.name, it.axis.name())).collect();
        let matrices = [&own.matrices, &own.outputs]
            .map(|all| all.iter().map(|it| (&it.name, it.dtype.map(|dtype| dtype.name()))).collect::<Vec<_>>());
        let pairing = own.pairing.map(|pairing| pairing.to_string());
        (&own.name, &own.expression, vectors, &own.scalars, matrices, pairing).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<Expression>, D::Error> {
        type Declared = (String, String, Vec<(String, String)>, Vec<String>, [Names; 2], Option<String>);
        let (name, text, vectors, scalars, [matrices, outputs], pairing) = Declared::deserialize(deserializer)?;
        let matrix = |(name, dtype): (String, Option<String>)| {
            Ok(EpilogueMatrix::from_fields(name.into(), dtype.map(|it| it.parse()).transpose()?, false, None))
        };
        let parse = || -> Result<_, Box<dyn std::error::Error>> {
            let mut own = CustomEpilogue::bare(&name, &text);
            for (name, axis) in vectors {
                own.vectors.to_mut().push(VectorInput::from_fields(name.into(), axis.parse()?));
            }
            own.scalars = scalars.into_iter().map(Into::into).collect();
            own.matrices = matrices.into_iter().map(matrix).collect::<Result<_, falchion::UnknownWord>>()?;
            own.outputs = outputs.into_iter().map(matrix).collect::<Result<_, falchion::UnknownWord>>()?;
            own.pairing = pairing.map(|it| it.parse()).transpose()?;
            Ok(Expression::parse(&own)?.into())
        };
        parse().map_err(de::Error::custom)
    }
}
