//! Follows what becomes of each value and each change in a script.
//!
//! It refuses those that would be lost without a word, and finds the calls and the variables that
//! need something other than what Rhai would do.

use rhai::{AST, ASTFlags, ASTNode, Expr, FnCallExpr, FnPtr, Module, Position, Stmt};

use super::chain::{Link, chain};
use super::in_place::{self, Call, Meaning};
use super::variables::{Mention, Origin, Variables};
use super::{Kind, ScriptError, check};
use crate::extend::{HashMap, HashSet};

type Checked<T = ()> = Result<T, ScriptError>;

/// What the engine must know of a script.
#[derive(Default)]
pub(super) struct Findings {
    pub calls: HashMap<Position, Call>,
    /// The variables that closures share. They have a copy of any other.
    pub shared: HashSet<String>,
    /// Each `..=` that is an index.
    pub slices: HashSet<Position>,
}

/// What is done with a value.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Dropped,
    /// It is the result of a function, so that is up to each caller.
    Unknown,
    /// It goes to something that tests for null, or fails on it.
    Read,
    Kept,
}

struct Function {
    name: String,
    /// Those of a closure begin with what it captures.
    parameters: Vec<String>,
    body: Vec<Stmt>,
}

impl Function {
    fn ends_by_changing_a_parameter(&self) -> bool {
        let Some(Stmt::Expr(last)) = self.body.last() else { return false };
        let (Expr::Variable(variable, ..), links) = chain(last) else { return false };
        matches!(links.last(), Some(Link::Method(name, ..)) if is_only_in_place(name))
            && self.parameters.iter().any(|name| *name == *variable.1)
    }
}

pub(super) fn follow(ast: &AST, kind: Kind) -> Checked<Findings> {
    let functions = functions(ast);
    let result = if kind.may_write() { Use::Dropped } else { Use::Read };
    let mut walk = Walk {
        functions: functions.iter().map(|function| (&*function.name, function)).collect(),
        variables: Variables::new(kind),
        findings: Findings::default(),
        returned: result,
        is_in_try: false,
        indexed: Vec::new(),
        reassigned: HashSet::default(),
    };
    walk.block(ast.statements(), result)?;
    walk.variables.leave(0)?;
    for function in functions.iter().filter(|function| !function.name.starts_with("anon$")) {
        walk.function(function, 0, Use::Unknown)?;
    }
    Ok(Findings { shared: walk.variables.into_shared()?, ..walk.findings })
}

/// Rhai shows a function's body only to a walk of its whole module.
fn functions(ast: &AST) -> Vec<Function> {
    let mut functions = Vec::new();
    for definition in ast.iter_fn_def() {
        let (mut module, mut body) = (Module::new(), Vec::new());
        module.set_script_fn(definition.clone());
        AST::new_from_module(module).walk(&mut |path: &[ASTNode<'_>]| {
            if let [ASTNode::Stmt(statement)] = path {
                body.push((*statement).clone());
            }
            true
        });
        let parameters = definition.params.iter().map(ToString::to_string).collect();
        functions.push(Function { name: definition.name.to_string(), parameters, body });
    }
    functions
}

struct Walk<'a> {
    functions: HashMap<&'a str, &'a Function>,
    variables: Variables<'a>,
    findings: Findings,
    /// What is done with the value of a `return`.
    returned: Use,
    is_in_try: bool,
    /// Each list that has been indexed by a variable, with that variable.
    indexed: Vec<(Mention<'a>, &'a str)>,
    reassigned: HashSet<Position>,
}

fn is_only_in_place(name: &str) -> bool {
    in_place::gives_nothing(name) && !in_place::takes_out(name)
}

fn refuse<T>(why: impl Into<String>, at: Position) -> Checked<T> {
    Err(ScriptError::new(why, at))
}

impl<'a> Walk<'a> {
    fn block(&mut self, statements: &'a [Stmt], usage: Use) -> Checked {
        let outer = self.variables.count();
        for (index, statement) in statements.iter().enumerate() {
            let is_last = index + 1 == statements.len();
            self.statement(statement, if is_last { usage } else { Use::Dropped })?;
        }
        self.variables.leave(outer)
    }

    fn statement(&mut self, statement: &'a Stmt, usage: Use) -> Checked {
        let at = statement.position();
        // In a `try`, a value may be worked out to see whether that fails.
        if usage == Use::Dropped && !self.is_in_try && self.is_idle(statement) {
            return refuse("this value is not used; assign it, as in `r.name = r.name.trim()`", at);
        }
        match statement {
            Stmt::If(flow, _) => {
                self.expr(&flow.expr, Use::Read)?;
                self.block(flow.body.statements(), usage)?;
                self.block(flow.branch.statements(), usage)
            }
            Stmt::TryCatch(flow, _) => {
                let was_in_try = std::mem::replace(&mut self.is_in_try, true);
                self.block(flow.body.statements(), usage)?;
                self.is_in_try = was_in_try;
                if let Some(last) = flow.branch.statements().last().filter(|it| self.is_idle(it)) {
                    let why = "a `catch` gives no value; `return` it, or assign it";
                    return refuse(why, last.position());
                }
                self.block(flow.branch.statements(), Use::Dropped)
            }
            Stmt::While(flow, _) | Stmt::Do(flow, ..) => {
                let start = self.variables.now();
                self.expr(&flow.expr, Use::Read)?;
                self.block(flow.body.statements(), Use::Dropped)?;
                self.variables.repeat_from(start);
                Ok(())
            }
            Stmt::For(parts, _) => {
                let (item, counter, flow) = &**parts;
                self.expr(&flow.expr, Use::Read)?;
                let (outer, start) = (self.variables.count(), self.variables.now());
                counter.iter().for_each(|it| self.variables.declare(&it.name, Origin::Own));
                self.variables.declare(&item.name, Origin::Item);
                self.block(flow.body.statements(), Use::Dropped)?;
                self.variables.leave(outer)?;
                self.variables.repeat_from(start);
                Ok(())
            }
            Stmt::Var(definition, ..) => {
                let (name, value, _) = &**definition;
                self.expr(value, Use::Kept)?;
                let (start, links) = chain(value);
                let is_path = !links.iter().any(|link| matches!(link, Link::Method(..)));
                let is_field = is_path
                    && Mention::of(start, &links).is_some_and(|it| self.variables.is_outside(it));
                self.variables
                    .declare(&name.name, if is_field { Origin::Field } else { Origin::Own });
                if matches!(links.last(), Some(Link::Method(name, ..)) if is_only_in_place(name)) {
                    self.variables.expect_read(at);
                }
                self.refuse_no_value(usage, at)
            }
            Stmt::Assignment(assignment) => {
                let (operator, sides) = &**assignment;
                self.reassigned.extend(in_place::reassignment(sides));
                self.expr(
                    &sides.rhs,
                    if operator.is_op_assignment() { Use::Read } else { Use::Kept },
                )?;
                let (start, links) = chain(&sides.lhs);
                links.iter().try_for_each(|link| self.index(None, link))?;
                if let Some(place) = Mention::of(start, &links) {
                    self.variables.assign(place, links.is_empty(), at)?;
                }
                self.refuse_no_value(usage, at)
            }
            Stmt::Return(Some(value), flags, _) if !flags.contains(ASTFlags::BREAK) => {
                // In a script that changes `r`, no copy is wanted of what `return` is given.
                let is_change = matches!(chain(value).1.last(), Some(Link::Method(name, ..)) if is_only_in_place(name));
                match self.returned {
                    Use::Dropped if !is_change => self.expr(value, Use::Read),
                    usage => self.expr(value, usage),
                }
            }
            Stmt::Return(Some(value), ..) | Stmt::BreakLoop(Some(value), ..) => {
                self.expr(value, Use::Read)
            }
            Stmt::Block(block) => self.block(block.statements(), usage),
            Stmt::FnCall(call, _) => self.function_call(call, at, usage),
            Stmt::Expr(expr) => self.expr(expr, usage),
            _ => Ok(()),
        }
    }

    fn is_idle(&self, statement: &Stmt) -> bool {
        check::is_idle(statement, |name| self.functions.contains_key(name))
    }

    fn refuse_no_value(&self, usage: Use, at: Position) -> Checked {
        if usage == Use::Kept || (usage == Use::Read && self.variables.is_in_closure()) {
            return refuse(
                "a value is needed here, and an assignment gives none; add one after it",
                at,
            );
        }
        Ok(())
    }

    fn exprs(&mut self, all: impl IntoIterator<Item = &'a Expr>, usage: Use) -> Checked {
        all.into_iter().try_for_each(|expr| self.expr(expr, usage))
    }

    fn expr(&mut self, expr: &'a Expr, usage: Use) -> Checked {
        if let Some(closure) = self.closure_in(expr) {
            return self.closure(closure, Use::Unknown, true);
        }
        match expr {
            Expr::Stmt(block) => self.block(block.statements(), usage),
            Expr::FnCall(call, at) => self.function_call(call, *at, usage),
            Expr::Variable(..) | Expr::Dot(..) | Expr::Index(..) => self.chain(expr, usage),
            Expr::Array(items, _) => self.exprs(items, Use::Kept),
            Expr::Map(map, _) => self.exprs(map.0.iter().map(|(_, value)| value), Use::Kept),
            Expr::InterpolatedString(parts, _) => self.exprs(parts, Use::Read),
            Expr::And(operands, _) | Expr::Or(operands, _) | Expr::Coalesce(operands, _) => {
                self.exprs(operands.iter(), Use::Read)
            }
            _ => Ok(()),
        }
    }

    fn index(&mut self, list: Option<Mention<'a>>, link: &Link<'a>) -> Checked {
        let Link::Index(index) = *link else { return Ok(()) };
        match index {
            Expr::FnCall(call, at) if call.name == "..=" => _ = self.findings.slices.insert(*at),
            Expr::Variable(variable, ..) => self.indexed.extend(list.map(|it| (it, &*variable.1))),
            _ => {}
        }
        self.expr(index, Use::Read)
    }

    fn chain(&mut self, expr: &'a Expr, usage: Use) -> Checked {
        let (start, links) = chain(expr);
        let root = Mention::of(start, &links);
        if root.is_none() {
            self.expr(start, Use::Read)?;
        }
        // After the first method, the chain goes on with that method's result.
        let (mut place, mut is_read) = (root, true);
        for (index, link) in links.iter().enumerate() {
            self.index(place, link)?;
            if let Link::Method(name, rest, at) = *link {
                let usage = if index + 1 == links.len() { usage } else { Use::Read };
                is_read &=
                    !self.method(place.take(), name, rest, at, usage)? || usage != Use::Dropped;
            }
        }
        root.into_iter().filter(|_| is_read).for_each(|root| self.variables.read(root));
        Ok(())
    }

    fn function_call(&mut self, call: &'a FnCallExpr, at: Position, usage: Use) -> Checked {
        let own = self.functions.get(&*call.name);
        if usage == Use::Dropped && own.is_some_and(|it| it.ends_by_changing_a_parameter()) {
            return refuse(format!("`{}` changes only a copy; assign its result", call.name), at);
        }
        let is_stock = own.is_none();
        let Some((first, rest)) = call.args.split_first().filter(|_| is_stock) else {
            return self.exprs(call.args.iter(), Use::Read);
        };
        let place = Mention::of(first, &[]);
        let changes = self.method(place, &call.name, rest, at, usage)?;
        if let Some(place) = place.filter(|_| changes) {
            self.variables.note_change_by_function(place, &call.name, at);
        }
        if changes && usage == Use::Dropped { Ok(()) } else { self.expr(first, Use::Read) }
    }

    /// Tells whether it changes `place`, which is `None` for a receiver that is no variable's.
    fn method(
        &mut self,
        place: Option<Mention<'a>>,
        name: &'a str,
        rest: &'a [Expr],
        at: Position,
        usage: Use,
    ) -> Checked<bool> {
        let is_used = matches!(usage, Use::Read | Use::Kept);
        match name {
            "retain" if is_used => {
                return refuse("`retain` gives what it takes out; use `filter`, or `drain`", at);
            }
            _ if is_used
                && matches!(name, "append" | "insert" | "mixin" | "push" | "set")
                && place.is_some_and(|it| self.variables.is_captured(it)) =>
            {
                let why = "gives a copy here, and leaves the variable as it is; use a `for` loop";
                return refuse(format!("this `{name}` {why}"), at);
            }
            "for_each" if is_used => return refuse("`for_each` gives no value; use `map`", at),
            _ => {}
        }
        let known = self.indexed.len();
        rest.iter().try_for_each(|argument| self.argument(name, argument, usage))?;
        let meaning = match (name, rest) {
            // A closure that indexes the list with its parameter expects what Rhai gives.
            ("for_each", [closure]) => {
                let parameter = self.closure_in(closure).and_then(|it| it.0.parameters.get(it.1));
                let index = place.zip(parameter.map(String::as_str));
                index
                    .is_none_or(|it| !self.indexed[known..].contains(&it))
                    .then_some(Meaning::Items)
            }
            _ if self.reassigned.contains(&at) => Some(Meaning::Reassigned),
            _ if !in_place::gives_nothing(name) || usage == Use::Dropped => None,
            _ => Some(if is_used { Meaning::Copy } else { Meaning::Both }),
        };
        let call =
            |meaning| (at, Call { name: name.to_owned(), arguments: rest.len() + 1, meaning });
        self.findings.calls.extend(meaning.map(call));
        let changes = in_place::takes_out(name) || (in_place::gives_nothing(name) && !is_used);
        match place.filter(|_| changes) {
            Some(place) => self.variables.change(place, at).map(|()| true),
            None if changes && usage == Use::Dropped => refuse(
                format!(
                    "this `{name}` changes only a copy; call it on the field, as in `r.list.{name}(..)`, or assign its result"
                ),
                at,
            ),
            None => Ok(false),
        }
    }

    /// `usage` is that of the result of the function `name`.
    fn argument(&mut self, name: &str, argument: &'a Expr, usage: Use) -> Checked {
        let Some(closure) = self.closure_in(argument) else {
            let is_kept = matches!(name, "insert" | "push" | "set");
            return self.expr(argument, if is_kept { Use::Kept } else { Use::Read });
        };
        match name {
            "for_each" => self.closure(closure, Use::Dropped, false),
            "map" | "zip" => self.closure(closure, usage, false),
            "reduce" | "reduce_rev" => self.closure(closure, Use::Kept, false),
            "all" | "dedup" | "drain" | "filter" | "find" | "find_map" | "index_of" | "order"
            | "order_by" | "retain" | "some" | "sort" | "sort_by" => {
                self.closure(closure, Use::Read, false)
            }
            _ => self.closure(closure, Use::Unknown, true),
        }
    }

    /// The closure that this makes, and how many variables it captures.
    fn closure_in(&self, expr: &Expr) -> Option<(&'a Function, usize)> {
        match expr {
            Expr::DynamicConstant(value, _) => {
                Some((*self.functions.get(value.read_lock::<FnPtr>()?.fn_name())?, 0))
            }
            Expr::Stmt(block) => {
                let [Stmt::Share(captured), Stmt::Expr(curry)] = block.statements() else {
                    return None;
                };
                let Expr::FnCall(curry, _) = &**curry else { return None };
                Some((self.closure_in(curry.args.first()?)?.0, captured.len()))
            }
            _ => None,
        }
    }

    fn closure(&mut self, closure: (&'a Function, usize), usage: Use, is_stored: bool) -> Checked {
        self.variables.enter_closure(is_stored);
        self.function(closure.0, closure.1, usage)?;
        self.variables.leave_closure();
        Ok(())
    }

    fn function(&mut self, function: &'a Function, captured: usize, usage: Use) -> Checked {
        // A `return` may only be there to leave early.
        let returned = if usage == Use::Dropped { Use::Unknown } else { usage };
        let (outer, returned) =
            (self.variables.count(), std::mem::replace(&mut self.returned, returned));
        for parameter in function.parameters.iter().skip(captured) {
            self.variables.declare(parameter, Origin::Item);
        }
        self.block(&function.body, usage)?;
        self.returned = returned;
        self.variables.leave(outer)
    }
}
