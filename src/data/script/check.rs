//! Refuses single words and statements that Rhai would accept, but would silently get wrong.

use rhai::{AST, ASTNode, Expr, Position, Stmt};

use super::ScriptError;
use super::chain::{Link, chain};
use super::ir::Function;
use crate::record::Text;

/// Shows `look` every node, and stops at its first complaint.
pub(super) fn visit(
    ast: &AST,
    mut look: impl FnMut(ASTNode<'_>) -> Option<ScriptError>,
) -> Result<(), ScriptError> {
    let mut complaint = None;
    ast.walk(&mut |path: &[ASTNode<'_>]| {
        complaint = path.last().copied().and_then(&mut look);
        complaint.is_none()
    });
    complaint.map_or(Ok(()), Err)
}

pub(super) fn check(ast: &AST) -> Result<(), ScriptError> {
    if ast.statements().is_empty() {
        return Err(ScriptError::new("the script is empty", Position::START));
    }
    // A function of the script's own may have the name of one that takes a pattern.
    let bad_pattern = |node: ASTNode<'_>| bad_pattern(node).filter(|_| !hides_a_pattern(ast));
    visit(ast, |node| forbidden(node).or_else(|| misread_index(node)).or_else(|| bad_pattern(node)))
}

/// The function that a node calls, how many arguments it has before those that are written, and those.
fn call_in(node: ASTNode<'_>) -> Option<(Function, usize, &[Expr])> {
    let (call, before) = match node {
        ASTNode::Expr(Expr::MethodCall(call, _)) => (call, 1),
        ASTNode::Stmt(Stmt::FnCall(call, _)) | ASTNode::Expr(Expr::FnCall(call, _)) => (call, 0),
        _ => return None,
    };
    Some((Function::spelt(&call.name)?, before, &call.args))
}

fn hides_a_pattern(ast: &AST) -> bool {
    ast.iter_functions().any(|own| Function::spelt(own.name).is_some_and(Function::takes_a_pattern))
}

fn bad_pattern(node: ASTNode<'_>) -> Option<ScriptError> {
    let (_, before, arguments) = call_in(node).filter(|it| it.0.takes_a_pattern())?;
    match arguments.get(1 - before)? {
        #[cfg(feature = "config")]
        Expr::StringConstant(pattern, at) => {
            super::patterns::compile(pattern).err().map(|why| ScriptError::new(why, *at))
        }
        _ => None,
    }
}

/// The shared variables that it reads, each with the place of its name.
pub(super) fn variables(ast: &AST) -> Result<Vec<(Text, Position)>, ScriptError> {
    let mut names = Vec::new();
    if ast.iter_functions().any(|own| own.name == Function::Variable.spelling()) {
        return Ok(names);
    }
    visit(ast, |node| match call_in(node)? {
        (Function::Variable, 0, [Expr::StringConstant(name, at), ..]) => {
            names.push((name.as_str().into(), *at));
            None
        }
        (Function::Variable, ..) => {
            let why = "write the variable's name out, as in `variable(\"limit\")`";
            Some(ScriptError::new(why, node.position()))
        }
        _ => None,
    })?;
    Ok(names)
}

fn forbidden(node: ASTNode<'_>) -> Option<ScriptError> {
    let name = match node {
        ASTNode::Stmt(Stmt::FnCall(call, _))
        | ASTNode::Expr(Expr::FnCall(call, _) | Expr::MethodCall(call, _)) => call.name.as_str(),
        ASTNode::Stmt(Stmt::Import(..)) => "import",
        // It matches by hash, so text would silently miss a number.
        ASTNode::Stmt(Stmt::Switch(..)) => "switch",
        // What it nests would escape the limit on depth.
        ASTNode::Expr(Expr::ThisPtr(_)) => "this",
        _ => return None,
    };
    let is_forbidden = matches!(name, "eval" | "import" | "sleep" | "switch" | "this");
    is_forbidden.then(|| ScriptError::new(format!("scripts cannot use `{name}`"), node.position()))
}

/// Rhai takes a negative length for zero, and has two faults in indexing text.
fn misread_index(node: ASTNode<'_>) -> Option<ScriptError> {
    let is_negative = |expr: &Expr| matches!(expr, Expr::IntegerConstant(..0, _));
    let (name, rest) = match node {
        ASTNode::Expr(Expr::MethodCall(call, _)) => (&call.name, &call.args[..]),
        ASTNode::Stmt(Stmt::FnCall(call, _)) | ASTNode::Expr(Expr::FnCall(call, _)) => {
            (&call.name, call.args.get(1..)?)
        }
        ASTNode::Stmt(Stmt::Assignment(assignment)) => {
            let (links, value) = (chain(&assignment.1.lhs).1, &assignment.1.rhs);
            let is_from_end = matches!(links.last(), Some(Link::Index(at)) if is_negative(at));
            let why = "to set a character counted from the end, write `text.set(-1, 'x')`";
            let is_wrong = is_from_end && matches!(value, Expr::CharConstant(..));
            return is_wrong.then(|| ScriptError::new(why, node.position()));
        }
        ASTNode::Expr(chained @ (Expr::Dot(..) | Expr::Index(..))) => {
            return chain(chained).1.iter().find_map(|link| {
                let Link::Index(Expr::FnCall(range, at)) = link else { return None };
                let [Expr::IntegerConstant(a, _), Expr::IntegerConstant(b, _)] = range.args[..]
                else {
                    return None;
                };
                let why = || ScriptError::new(format!("for one character, write `[{a}]`"), *at);
                (range.name == "..=" && a == b).then(why)
            });
        }
        _ => return None,
    };
    let is_wrong = match (name.as_str(), rest) {
        ("truncate" | "chop", [length]) | ("sub_string" | "crop" | "extract", [_, length]) => {
            is_negative(length)
        }
        ("sub_string" | "crop" | "extract", [Expr::FnCall(range, _)]) => {
            range.name.starts_with("..") && range.args.iter().any(is_negative)
        }
        _ => false,
    };
    let why = || format!("`{name}` takes no negative length or range; work it out from `len()`");
    is_wrong.then(|| ScriptError::new(why(), node.position()))
}

/// Whether it only works out a value, such as `r.a == 1;` or `r.name.trim();`.
pub(super) fn is_idle(statement: &Stmt, is_defined: impl Fn(&str) -> bool) -> bool {
    const PURE: &str = "extract filter find index_of keys order order_by order_desc parse_json \
        reduce reduce_rev split_rev to_chars to_json values";
    let is_pure = |name: &str| {
        !is_defined(name)
            && (Function::spelt(name).is_some() || PURE.split(' ').any(|it| it == name))
    };
    let is_pure_call = |call: &rhai::FnCallExpr| call.is_operator_call() || is_pure(&call.name);
    match statement {
        Stmt::FnCall(call, _) => is_pure_call(call),
        Stmt::Expr(expr) => match (&**expr, chain(expr).1.last()) {
            (_, Some(Link::Method(name, ..))) => is_pure(name),
            (Expr::FnCall(call, _), _) => is_pure_call(call),
            (
                Expr::Unit(_) | Expr::Stmt(_) | Expr::And(..) | Expr::Or(..) | Expr::Coalesce(..),
                _,
            ) => false,
            _ => true,
        },
        _ => false,
    }
}
