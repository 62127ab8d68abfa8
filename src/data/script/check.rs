//! Refuses scripts that Rhai would accept, but that would silently do the wrong thing.

use rhai::{AST, ASTNode, Expr, Position, Stmt};

use super::ir::Function;
use super::lower::{Link, chain};
use super::{Kind, ScriptError};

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

pub(super) fn check(ast: &AST, kind: Kind) -> Result<(), ScriptError> {
    if ast.statements().is_empty() {
        return Err(ScriptError::new("the script is empty", Position::START));
    }
    visit(ast, forbidden)?;
    let closures = ast.clone_functions_only_filtered(|_, _, _, name, _| name.starts_with("anon$"));
    refuse_writes(&closures, "a closure has only a copy of `r` and `state`; use a `for` loop")?;
    if !kind.may_write() {
        let why = "this script cannot change `r`; to compare, write `==`";
        refuse_writes(&ast.clone_statements_only(), why)?;
    }
    refuse_unused(ast.statements(), !kind.may_write())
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

fn refuse_writes(ast: &AST, why: &str) -> Result<(), ScriptError> {
    visit(ast, |node| {
        let ASTNode::Stmt(Stmt::Assignment(assignment)) = node else { return None };
        let (Expr::Variable(variable, ..), _) = chain(&assignment.1.lhs) else { return None };
        matches!(variable.1.as_str(), "r" | "state").then(|| ScriptError::new(why, node.position()))
    })
}

/// Refuses a statement that only works out a value, such as `r.a == 1;` or `r.name.trim();`.
fn refuse_unused(statements: &[Stmt], last_is_used: bool) -> Result<(), ScriptError> {
    for (index, statement) in statements.iter().enumerate() {
        let is_used = last_is_used && index + 1 == statements.len();
        let is_idle = match statement {
            Stmt::If(flow, _) | Stmt::TryCatch(flow, _) => {
                refuse_unused(flow.body.statements(), is_used)?;
                refuse_unused(flow.branch.statements(), is_used).map(|()| false)?
            }
            Stmt::While(flow, _) | Stmt::Do(flow, ..) => {
                refuse_unused(flow.body.statements(), false).map(|()| false)?
            }
            Stmt::For(parts, _) => {
                refuse_unused(parts.2.body.statements(), false).map(|()| false)?
            }
            Stmt::Block(block) => refuse_unused(block.statements(), is_used).map(|()| false)?,
            Stmt::FnCall(call, _) => is_pure_call(call),
            Stmt::Expr(expr) => has_no_effect(expr),
            _ => false,
        };
        if is_idle && !is_used {
            let why = "this value is not used; assign it, as in `r.name = r.name.trim()`";
            return Err(ScriptError::new(why, statement.position()));
        }
    }
    Ok(())
}

fn is_pure_call(call: &rhai::FnCallExpr) -> bool {
    call.is_operator_call() || Function::spelt(&call.name).is_some()
}

fn has_no_effect(expr: &Expr) -> bool {
    match (expr, chain(expr).1.last()) {
        (_, Some(Link::Method(name, _))) => Function::spelt(name).is_some(),
        (Expr::FnCall(call, _), _) => is_pure_call(call),
        (Expr::Unit(_) | Expr::Stmt(_) | Expr::And(..) | Expr::Or(..) | Expr::Coalesce(..), _) => {
            false
        }
        _ => true,
    }
}
