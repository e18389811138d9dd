//! The syntax tree. It displays with one spacing, and with just the parentheses that keep its order.

use std::fmt;

use itertools::Itertools;

#[derive(Clone, Debug)]
pub(super) enum Node {
    /// Finite and not negative.
    Number(f64),
    Name(String),
    Pair(Box<[Node; 2]>),
    Member(Box<Node>, usize),
    /// `-` or `!`.
    Prefix(&'static str, Box<Node>),
    Infix(Box<Node>, &'static str, Box<Node>),
    Call(String, Vec<Node>),
    If(Box<Node>, Box<[Block; 2]>),
}

#[derive(Clone, Debug)]
pub(super) enum Statement {
    /// One name, or two for the members of a pair.
    Let(Vec<String>, Node),
    Assign(String, Node),
}

#[derive(Clone, Debug)]
pub(super) struct Block {
    pub statements: Vec<Statement>,
    pub value: Option<Node>,
}

/// The infix operators, from those that bind least tightly.
pub(super) const OPERATORS: [&[&str]; 5] =
    [&["||"], &["&&"], &["<", "<=", ">", ">=", "==", "!="], &["+", "-"], &["*", "/", "%"]];

impl Node {
    fn precedence(&self) -> usize {
        match self {
            Self::If(..) => 0,
            Self::Infix(_, sign, _) => 1 + OPERATORS.iter().take_while(|level| !level.contains(sign)).count(),
            Self::Prefix(..) => OPERATORS.len() + 1,
            _ => OPERATORS.len() + 2,
        }
    }

    /// Its text, in parentheses unless it binds at least this tightly.
    fn at_least(&self, precedence: usize) -> String {
        if self.precedence() >= precedence { self.to_string() } else { format!("({self})") }
    }

    fn takes_apart(&self, name: &str) -> bool {
        let any = |nodes: &[&Self]| nodes.iter().any(|node| node.takes_apart(name));
        match self {
            Self::Number(_) | Self::Name(_) => false,
            Self::Pair(members) => any(&members.each_ref()),
            Self::Member(pair, _) => pair.is(name) || any(&[pair]),
            Self::Prefix(_, operand) => any(&[operand]),
            Self::Infix(left, _, right) => any(&[left, right]),
            Self::Call(_, arguments) => any(&arguments.iter().collect_vec()),
            Self::If(condition, arms) => any(&[condition]) || arms.iter().any(|arm| arm.takes_apart(name)),
        }
    }

    fn is(&self, name: &str) -> bool {
        matches!(self, Self::Name(own) if own == name)
    }
}

impl Block {
    /// Whether it reads a member of `name`.
    pub fn takes_apart(&self, name: &str) -> bool {
        let does = |statement: &Statement| match statement {
            Statement::Let(names, node) if names.len() == 2 && node.is(name) => true,
            Statement::Let(_, node) | Statement::Assign(_, node) => node.takes_apart(name),
        };
        self.statements.iter().any(does) || self.value.iter().any(|node| node.takes_apart(name))
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let own = self.precedence();
        match self {
            Self::Number(number) => write!(f, "{number:?}"),
            Self::Name(name) => f.write_str(name),
            Self::Pair(members) => write!(f, "({}, {})", members[0], members[1]),
            Self::Member(pair, member) => write!(f, "{}.{member}", pair.at_least(own)),
            Self::Prefix(sign, operand) => write!(f, "{sign}{}", operand.at_least(own + 1)),
            Self::Infix(left, sign, right) => write!(f, "{} {sign} {}", left.at_least(own), right.at_least(own + 1)),
            Self::Call(name, arguments) => write!(f, "{name}({})", arguments.iter().join(", ")),
            Self::If(condition, arms) => {
                write!(f, "if {} {{ {} }} else {{ {} }}", condition.at_least(1), arms[0], arms[1])
            }
        }
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let statements = self.statements.iter().map(|statement| match statement {
            Statement::Let(names, node) if names.len() == 1 => format!("let {} = {node};", names[0]),
            Statement::Let(names, node) => format!("let ({}) = {node};", names.join(", ")),
            Statement::Assign(name, node) => format!("{name} = {node};"),
        });
        f.write_str(&statements.chain(self.value.iter().map(Node::to_string)).join(" "))
    }
}
