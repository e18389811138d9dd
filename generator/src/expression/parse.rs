//! From Rust syntax to the tree, refusing everything that the tree cannot hold.

use quote::ToTokens;
use syn::parse::Parser;
use syn::{Expr, Lit, Member, Pat, Stmt, UnOp};

use super::syntax::{Block, Node, OPERATORS, Statement};
use crate::suggest::excerpt;

const EXPRESSION_BYTES: usize = 2000;
const DEPTH: usize = 64;
/// syn recurses once per prefix operator or bracket, with large frames in a debug build. This holds
/// one level for each byte of the longest expression.
const STACK_BYTES: usize = 128 << 20;

/// Runs `read` on a stack that any expression fits.
pub(super) fn with_room<T: Send>(read: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
    std::thread::scope(|scope| match std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, read) {
        Ok(parser) => parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => Err(format!("cannot start a thread to parse the expression: {error}")),
    })
}

pub(super) fn block(text: &str) -> Result<Block, String> {
    if text.len() > EXPRESSION_BYTES {
        let bytes = text.len();
        return Err(format!("the expression has {bytes} bytes, but the limit is {EXPRESSION_BYTES}; shorten it"));
    }
    let is_allowed = |char: char| char.is_ascii_alphanumeric() || "_.,;+-*/%<>=!&|(){} \t\r\n".contains(char);
    if let Some(stray) = text.chars().find(|&char| !is_allowed(char)) {
        return Err(not_allowed(&stray.escape_debug().to_string()));
    }
    // syn would skip the rest, and `//` divides in Python.
    if let Some(comment) = ["//", "/*"].into_iter().find(|comment| text.contains(comment)) {
        return Err(not_allowed(comment));
    }
    match syn::Block::parse_within.parse_str(text) {
        Ok(syntax) => statements(&syntax, 0),
        Err(error) => Err(format!("`{}` is not an expression: {error}", excerpt(text))),
    }
}

fn statements(syntax: &[Stmt], depth: usize) -> Result<Block, String> {
    let mut block = Block { statements: Vec::new(), value: None };
    for (index, statement) in syntax.iter().enumerate() {
        match statement {
            Stmt::Local(syn::Local { pat, init: Some(init), .. }) if init.diverge.is_none() => {
                block.statements.push(Statement::Let(pattern(pat)?, node(&init.expr, depth)?));
            }
            Stmt::Expr(Expr::Assign(assignment), _) => {
                let name = identifier(&assignment.left).ok_or_else(|| refused(&assignment.left))?;
                block.statements.push(Statement::Assign(name, node(&assignment.right, depth)?));
            }
            Stmt::Expr(value, None) if index + 1 == syntax.len() => block.value = Some(node(value, depth)?),
            Stmt::Expr(value, _) if !matches!(value, Expr::Verbatim(_)) => {
                let unused = excerpt(&node(value, depth)?.to_string()).to_string();
                return Err(format!(
                    "`{unused}` goes nowhere; name it with `let`, or put it last with no `;` to store it"
                ));
            }
            _ => return Err(refused(statement)),
        }
    }
    Ok(block)
}

fn pattern(syntax: &Pat) -> Result<Vec<String>, String> {
    let name = |syntax: &Pat| match syntax {
        Pat::Wild(_) => Ok("_".to_owned()),
        Pat::Ident(name) if name.by_ref.is_none() && name.mutability.is_none() => Ok(name.ident.to_string()),
        _ => Err(refused(syntax)),
    };
    match syntax {
        Pat::Tuple(pair) if pair.elems.len() == 2 => pair.elems.iter().map(name).collect(),
        _ => Ok(vec![name(syntax)?]),
    }
}

fn node(syntax: &Expr, depth: usize) -> Result<Node, String> {
    if depth > DEPTH {
        return Err(format!("the expression nests more than {DEPTH} operations deep; simplify it"));
    }
    let operand = |syntax| node(syntax, depth + 1);
    let boxed = |syntax| operand(syntax).map(Box::new);
    match syntax {
        // Parentheses leave no node, so the canonical text is exactly as deep as what it came from.
        Expr::Paren(parentheses) => node(&parentheses.expr, depth),
        Expr::Lit(literal) => match &literal.lit {
            Lit::Int(number) if number.suffix().is_empty() => number_from(number.base10_digits()),
            Lit::Float(number) if number.suffix().is_empty() => number_from(number.base10_digits()),
            _ => Err(refused(syntax)),
        },
        Expr::Path(_) => identifier(syntax).map(Node::Name).ok_or_else(|| refused(syntax)),
        Expr::Tuple(pair) if pair.elems.len() == 2 => {
            Ok(Node::Pair([operand(&pair.elems[0])?, operand(&pair.elems[1])?].into()))
        }
        Expr::Field(syn::ExprField { base, member: Member::Unnamed(member), .. }) if member.index < 2 => {
            Ok(Node::Member(boxed(base)?, member.index as usize))
        }
        Expr::Unary(syn::ExprUnary { op: UnOp::Neg(_), expr, .. }) => Ok(Node::Prefix("-", boxed(expr)?)),
        Expr::Unary(syn::ExprUnary { op: UnOp::Not(_), expr, .. }) => Ok(Node::Prefix("!", boxed(expr)?)),
        Expr::Binary(binary) => {
            let text = binary.op.to_token_stream().to_string();
            let sign = OPERATORS.into_iter().flatten().find(|sign| **sign == text).ok_or_else(|| not_allowed(&text))?;
            Ok(Node::Infix(boxed(&binary.left)?, sign, boxed(&binary.right)?))
        }
        Expr::Call(call) => {
            let name = identifier(&call.func).ok_or_else(|| refused(syntax))?;
            Ok(Node::Call(name, call.args.iter().map(operand).collect::<Result<_, _>>()?))
        }
        Expr::MethodCall(call) => {
            let arguments = [&*call.receiver].into_iter().chain(&call.args);
            Ok(Node::Call(call.method.to_string(), arguments.map(operand).collect::<Result<_, _>>()?))
        }
        Expr::If(choice) => {
            let otherwise = match choice.else_branch.as_ref().map(|(_, arm)| &**arm) {
                Some(Expr::Block(arm)) => statements(&arm.block.stmts, depth + 1)?,
                Some(further) => Block { statements: Vec::new(), value: Some(operand(further)?) },
                None => return Err("an `if` gives a value, so it needs an `else`".into()),
            };
            Ok(Node::If(boxed(&choice.cond)?, [statements(&choice.then_branch.stmts, depth + 1)?, otherwise].into()))
        }
        _ => Err(refused(syntax)),
    }
}

fn identifier(syntax: &Expr) -> Option<String> {
    let Expr::Path(path) = syntax else { return None };
    path.path.get_ident().map(ToString::to_string)
}

/// Most kernels compute in f32, so every number has to fit one.
fn number_from(digits: &str) -> Result<Node, String> {
    let number = digits.parse().ok().filter(|number| *number <= f64::from(f32::MAX));
    number.map(Node::Number).ok_or_else(|| format!("{} is too large for f32; pass it as a scalar", excerpt(digits)))
}

fn refused(syntax: &impl ToTokens) -> String {
    not_allowed(&syntax.to_token_stream().to_string())
}

fn not_allowed(text: &str) -> String {
    format!(
        "`{}` is not allowed in an epilogue; use numbers, names, + - * / %, comparisons, functions, `let` and `if`",
        excerpt(text)
    )
}
