//! Turns Rhai's syntax tree into a [`Program`]. `None` is for a script outside the subset.

use rhai::{ASTFlags, Expr as Syntax, OpAssignment, Stmt};

use super::chain::{Link, chain};
use super::engine::Interpreter;
use super::ir::{
    Arithmetic, Comparison, Expr, Function, Key, Place, Program, Root, Rounds, Statement,
};
use super::limits::MAX_VARIABLES;
use super::time_limit::ROUNDS_BETWEEN_LOOKS;
use super::{Kind, in_place};
use crate::record::{Names, Text, Value};

/// What walks the tree recurses, so a deeper script is left to Rhai.
const MAX_DEPTH: usize = 48;
/// Nothing times a tree, and each of these may take milliseconds. A script with more is left to Rhai.
const MAX_COSTLY_CALLS: usize = 500;

pub(super) fn lower(script: &Interpreter) -> Option<Program> {
    // A script's own function may hide a stock one.
    if script.ast.has_functions() {
        return None;
    }
    let (keys, scope, locals, depth, costly_calls) = Default::default();
    let mut lowering = Lowering { script, keys, scope, locals, depth, costly_calls };
    let body = lowering.block(script.ast.statements(), !script.kind.may_write())?;
    let Lowering { keys, locals, costly_calls, .. } = lowering;
    let program = Program { body, keys, locals };
    let costly_calls =
        costly_calls * if program.has_loops() { 2 * ROUNDS_BETWEEN_LOOKS } else { 1 };
    let is_modest = program.locals.len() + 2 < MAX_VARIABLES && costly_calls <= MAX_COSTLY_CALLS;
    (is_modest && keeps_order(&program, &program.body, &mut Vec::new())).then_some(program)
}

/// After `r = #{..}` Rhai has a map there, which orders its keys in its own way once they change.
/// `replaced` has what the roots may have been replaced by so far.
fn keeps_order<'p>(
    program: &'p Program,
    statements: &'p [Statement],
    replaced: &mut Vec<(Root, &'p Expr)>,
) -> bool {
    let before = replaced.len();
    let is_kept = statements.iter().all(|statement| match statement {
        Statement::Replace(root, value) => {
            replaced.push((*root, value));
            true
        }
        Statement::Set(place, _) => replaced.iter().all(|(root, value)| {
            let name = &program.keys[place.key.0];
            *root != place.root
                || matches!(value, Expr::Record(names, _) if place.parents.is_empty() && names.contains(name))
        }),
        Statement::Remove(place) => replaced.iter().all(|(root, _)| *root != place.root),
        Statement::If(_, then, otherwise) => {
            let mut other = replaced.clone();
            let is_kept = keeps_order(program, then, replaced) && keeps_order(program, otherwise, &mut other);
            replaced.extend(other.into_iter().filter(|it| !replaced.contains(it)).collect::<Vec<_>>());
            is_kept
        }
        Statement::Loop(..) => {
            !program.statements().iter().any(|it| matches!(it, Statement::Replace(..)))
        }
        Statement::Let(..) | Statement::Return(_) | Statement::Break | Statement::Continue => true,
    });
    if matches!(statements.last(), Some(Statement::Return(_))) {
        replaced.truncate(before);
    }
    is_kept
}

struct Lowering<'a> {
    script: &'a Interpreter,
    keys: Vec<Text>,
    /// The local variables in scope, the innermost last.
    scope: Vec<(&'a str, usize)>,
    locals: Vec<Text>,
    depth: usize,
    costly_calls: usize,
}

impl<'a> Lowering<'a> {
    fn key(&mut self, name: &str) -> Key {
        self.keys.push(name.into());
        Key(self.keys.len() - 1)
    }

    fn new_local(&mut self, name: &str) -> usize {
        self.locals.push(name.into());
        self.locals.len() - 1
    }

    /// With `is_result`, the value of the last statement is the script's.
    fn block(&mut self, statements: &'a [Stmt], is_result: bool) -> Option<Vec<Statement>> {
        let (outer, mut out) = (self.scope.len(), Vec::new());
        for (index, statement) in statements.iter().enumerate() {
            self.statement(statement, is_result && index + 1 == statements.len(), &mut out)?;
        }
        self.scope.truncate(outer);
        Some(out)
    }

    fn statement(
        &mut self,
        stmt: &'a Stmt,
        is_result: bool,
        out: &mut Vec<Statement>,
    ) -> Option<()> {
        let statement = match stmt {
            Stmt::Noop(_) => return Some(()),
            Stmt::Block(block) => {
                out.extend(self.block(block.statements(), is_result)?);
                return Some(());
            }
            Stmt::Var(definition, ..) => {
                let (value, local) =
                    (self.assigned(&definition.1, out)?, self.new_local(&definition.0.name));
                self.scope.push((&definition.0.name, local));
                Statement::Let(local, value)
            }
            Stmt::Assignment(assignment) if in_place::reassignment(&assignment.1).is_none() => {
                let (operator, sides) = &**assignment;
                let value = self.assigned(&sides.rhs, out)?;
                self.assignment(&sides.lhs, operator, value)?
            }
            Stmt::If(flow, _) => Statement::If(
                self.expr(&flow.expr)?,
                self.block(flow.body.statements(), is_result)?,
                self.block(flow.branch.statements(), is_result)?,
            ),
            Stmt::Return(value, flags, _) if !flags.contains(ASTFlags::BREAK) => {
                Statement::Return(value.as_ref().map_or(Some(NULL), |value| self.expr(value))?)
            }
            Stmt::BreakLoop(None, flags, _) if flags.contains(ASTFlags::BREAK) => Statement::Break,
            Stmt::BreakLoop(None, ..) => Statement::Continue,
            Stmt::While(flow, _) if !is_result => {
                let condition = match &flow.expr {
                    Syntax::Unit(_) => Expr::Constant(true.into()),
                    condition => self.expr(condition)?,
                };
                Statement::Loop(
                    Rounds::While(condition),
                    self.block(flow.body.statements(), false)?,
                )
            }
            Stmt::For(parts, _) if !is_result && parts.1.is_none() => {
                let (name, _, flow) = &**parts;
                let local = self.new_local(&name.name);
                let rounds = match &flow.expr {
                    Syntax::FnCall(call, _) if ["..", "..="].contains(&&*call.name) => {
                        Rounds::Range(
                            local,
                            Expr::List(self.exprs(call.args.iter())?),
                            call.name == "..=",
                        )
                    }
                    list => Rounds::Items(local, self.expr(list)?),
                };
                self.scope.push((&name.name, local));
                let body = self.block(flow.body.statements(), false)?;
                self.scope.pop();
                Statement::Loop(rounds, body)
            }
            _ if is_result => Statement::Return(self.block_value(std::slice::from_ref(stmt))?),
            Stmt::Expr(expr) if matches!(**expr, Syntax::Unit(_)) => return Some(()),
            Stmt::Expr(expr) => Statement::Remove(self.removal(expr)?),
            _ => return None,
        };
        out.push(statement);
        Some(())
    }

    /// The right side of an assignment, which is the one expression that may be a `remove`.
    fn assigned(&mut self, syntax: &'a Syntax, out: &mut Vec<Statement>) -> Option<Expr> {
        let Some(place) = self.removal(syntax) else { return self.expr(syntax) };
        let local = self.new_local("removed");
        let keys = place.parents.iter().chain([&place.key]).copied();
        let value = keys.fold(Expr::Whole(place.root), member);
        out.extend([Statement::Let(local, value), Statement::Remove(place)]);
        Some(Expr::Local(local))
    }

    fn removal(&mut self, syntax: &'a Syntax) -> Option<Place> {
        let (start, mut links) = chain(syntax);
        let Link::Method("remove", [Syntax::StringConstant(name, _)], _) = links.pop()? else {
            return None;
        };
        links.push(Link::Name(name));
        self.place(start, &links)
    }

    fn place(&mut self, start: &'a Syntax, links: &[Link<'a>]) -> Option<Place> {
        let Expr::Whole(root) = self.variable(start)? else { return None };
        let key =
            |link: &Link<'_>| if let Link::Name(name) = link { Some(self.key(name)) } else { None };
        let mut parents: Vec<_> = links.iter().map(key).collect::<Option<_>>()?;
        let key = parents.pop()?;
        let may_write = self.script.kind.may_write() && parents.len() < MAX_DEPTH;
        may_write.then_some(Place { root, parents, key })
    }

    fn assignment(
        &mut self,
        to: &'a Syntax,
        how: &OpAssignment,
        mut value: Expr,
    ) -> Option<Statement> {
        if let Some((.., operator)) = how.get_op_assignment_info() {
            value =
                Expr::Arithmetic(Arithmetic::spelt(operator)?, Box::new([self.expr(to)?, value]));
        }
        let (start, links) = chain(to);
        match self.variable(start)? {
            Expr::Local(local) if links.is_empty() => Some(Statement::Let(local, value)),
            Expr::Whole(root) if links.is_empty() => Some(Statement::Replace(root, value)),
            _ => Some(Statement::Set(self.place(start, &links)?, value)),
        }
    }

    fn variable(&self, syntax: &Syntax) -> Option<Expr> {
        let Syntax::Variable(variable, ..) = syntax else { return None };
        let name = variable.1.as_str();
        match self.scope.iter().rfind(|(known, _)| *known == name) {
            _ if !variable.2.is_empty() => None,
            Some((_, local)) => Some(Expr::Local(*local)),
            None if name == "r" => Some(Expr::Whole(Root::Record)),
            None if name == "state" && self.script.kind == Kind::Stateful => {
                Some(Expr::Whole(Root::State))
            }
            None => None,
        }
    }

    fn block_value(&mut self, statements: &'a [Stmt]) -> Option<Expr> {
        match statements {
            [] => Some(NULL),
            [Stmt::Expr(expr)] => self.expr(expr),
            [Stmt::FnCall(call, _)] => self.function_call(call),
            [Stmt::Block(block)] => self.block_value(block.statements()),
            [Stmt::If(flow, _)] => Some(Expr::If(Box::new([
                self.expr(&flow.expr)?,
                self.block_value(flow.body.statements())?,
                self.block_value(flow.branch.statements())?,
            ]))),
            _ => None,
        }
    }

    fn exprs(&mut self, all: impl IntoIterator<Item = &'a Syntax>) -> Option<Vec<Expr>> {
        all.into_iter().map(|syntax| self.expr(syntax)).collect()
    }

    fn expr(&mut self, syntax: &'a Syntax) -> Option<Expr> {
        self.depth += 1;
        let expr = if self.depth > MAX_DEPTH { None } else { self.expr_within_depth(syntax) };
        self.depth -= 1;
        expr
    }

    fn expr_within_depth(&mut self, syntax: &'a Syntax) -> Option<Expr> {
        Some(match syntax {
            Syntax::Unit(_) => NULL,
            Syntax::BoolConstant(bool, _) => Expr::Constant((*bool).into()),
            Syntax::IntegerConstant(int, _) => Expr::Constant((*int).into()),
            Syntax::FloatConstant(float, _) => Expr::Constant((**float).into()),
            Syntax::StringConstant(text, _) => Expr::Constant(text.as_str().into()),
            Syntax::InterpolatedString(parts, _) => Expr::Interpolate(self.exprs(parts)?),
            Syntax::Array(items, _) => {
                let items = self.exprs(items)?;
                let constant = |item: &Expr| {
                    if let Expr::Constant(value) = item { Some(value.clone()) } else { None }
                };
                let constants = items.iter().map(constant).collect::<Option<_>>();
                constants.map_or(Expr::List(items), |list| Expr::Constant(Value::List(list)))
            }
            Syntax::Map(map, _) => {
                let names = self.script.converter.order(&map.1);
                let field = |name: &&str| map.0.iter().find(|(key, _)| key.name == *name);
                let values = self.exprs(names.iter().filter_map(field).map(|(_, value)| value))?;
                Expr::Record(Names::new(names).ok()?, values)
            }
            Syntax::Variable(..) => self.variable(syntax)?,
            Syntax::Stmt(block) => self.block_value(block.statements())?,
            Syntax::FnCall(call, _) => self.function_call(call)?,
            Syntax::And(operands, _) => Expr::All(self.exprs(operands.iter())?),
            Syntax::Or(operands, _) => Expr::Any(self.exprs(operands.iter())?),
            Syntax::Coalesce(operands, _) => Expr::Coalesce(self.exprs(operands.iter())?),
            Syntax::Dot(..) | Syntax::Index(..) => {
                let (start, links) = chain(syntax);
                let start = self.expr(start).filter(|_| links.len() < MAX_DEPTH)?;
                links.into_iter().try_fold(start, |base, link| self.link(base, link))?
            }
            _ => return None,
        })
    }

    fn link(&mut self, base: Expr, link: Link<'a>) -> Option<Expr> {
        match link {
            Link::Name(name) => Some(member(base, self.key(name))),
            Link::Index(index) => Some(Expr::Call(Function::Index, vec![base, self.expr(index)?])),
            Link::Method(name, rest, _) => {
                let arguments = [base].into_iter().chain(self.exprs(rest)?).collect();
                self.call(name, arguments)
            }
            Link::Optional => None,
        }
    }

    fn function_call(&mut self, call: &'a rhai::FnCallExpr) -> Option<Expr> {
        let arguments = self.exprs(call.args.iter())?;
        self.call(&call.name, arguments)
            .filter(|_| !call.is_qualified() && !call.capture_parent_scope)
    }

    fn call(&mut self, name: &str, mut arguments: Vec<Expr>) -> Option<Expr> {
        match (name, &arguments[..], Arithmetic::spelt(name), Comparison::spelt(name)) {
            ("contains" | "get", [Expr::Whole(root), Expr::Constant(Value::Text(field))], ..) => {
                let key = self.key(field);
                let (has, value) = (Expr::Has(*root, key), Expr::Field(*root, key));
                Some(if name == "get" { Expr::If(Box::new([has, value, NULL])) } else { has })
            }
            ("!", [_], ..) => Some(Expr::Not(Box::new(arguments.pop()?))),
            (_, [_, _], Some(operator), _) => {
                Some(Expr::Arithmetic(operator, arguments.try_into().ok()?))
            }
            (_, [_, _], _, Some(how)) => Some(Expr::Compare(how, arguments.try_into().ok()?)),
            _ => {
                use Function::{Contains, Replace, SubString, ToLower, ToUpper};
                let function = Function::spelt(name)?;
                let is_dear =
                    matches!(function, Contains | Replace | SubString | ToLower | ToUpper)
                        || function.takes_a_pattern();
                self.costly_calls += usize::from(is_dear);
                Some(Expr::Call(function, arguments))
            }
        }
    }
}

const NULL: Expr = Expr::Constant(Value::Null);

fn member(parent: Expr, key: Key) -> Expr {
    match parent {
        Expr::Whole(root) => Expr::Field(root, key),
        parent => Expr::Member(Box::new(parent), key),
    }
}
