//! A script's statements as the body of a function on a `Frame`.
//!
//! Each assignment binds its variable anew, since its type may change, and an `if` gives the new
//! values of all that its branches assign.

use super::code::{Code, Type, joined, literal, some};
use super::names::Namer;
use crate::extend::HashMap;
use crate::record::Text;
use crate::script::ir::{Expr, Key, Place, Program, Root, Statement};

/// Fields, in order.
pub(super) type Shape = Vec<(Text, Type)>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Entity {
    Local(usize),
    /// Only its type counts, as a guess.
    Field(Text),
}

#[derive(Clone, PartialEq)]
pub(super) struct Binding {
    path: String,
    pub ty: Type,
    /// Which assignment made it. 0 is for a field.
    version: usize,
}

impl Binding {
    pub fn read(&self) -> Code {
        Code::place(self.ty, &self.path)
    }

    /// For its last use.
    fn moved(&self) -> Code {
        Code::owned(self.ty, &self.path)
    }
}

fn guess(ty: Type) -> Binding {
    Binding { path: String::new(), ty, version: 0 }
}

#[derive(Clone, Default)]
pub(super) struct Scope(Vec<(Entity, Binding)>);

impl Scope {
    pub fn get(&self, entity: &Entity) -> Option<&Binding> {
        self.0.iter().find(|(known, _)| known == entity).map(|(_, binding)| binding)
    }

    fn set(&mut self, entity: Entity, binding: Binding) {
        match self.0.iter_mut().find(|(known, _)| *known == entity) {
            Some((_, old)) => *old = binding,
            None => self.0.push((entity, binding)),
        }
    }

    fn fields(&self) -> impl Iterator<Item = (&Text, &Binding)> {
        self.0.iter().filter_map(|(entity, binding)| match entity {
            Entity::Field(name) => Some((name, binding)),
            Entity::Local(_) => None,
        })
    }
}

enum Line {
    Let(String, String),
    Other(String),
    /// Its expression is an `Option`.
    Return(String),
    /// Both branches return.
    Fork(String, Vec<Line>, Vec<Line>),
}

fn has_returned(lines: &[Line]) -> bool {
    matches!(lines.last(), Some(Line::Return(_) | Line::Fork(..)))
}

/// `is_last` is whether the block's value is the function's.
fn print(lines: &[Line], is_last: bool) -> String {
    let line = |line: &Line| match line {
        Line::Let(pattern, value) => format!("let {pattern} = {value};"),
        Line::Other(text) => text.clone(),
        Line::Return(value) if is_last => format!("({value})"),
        Line::Return(value) => format!("return {value};"),
        Line::Fork(condition, then, otherwise) => {
            format!(
                "if {condition} {{ {} }} else {{ {} }}",
                print(then, is_last),
                print(otherwise, is_last)
            )
        }
    };
    lines.iter().map(line).collect()
}

fn tuple(mut parts: Vec<String>) -> String {
    if parts.len() == 1 { parts.remove(0) } else { format!("({})", joined(parts)) }
}

pub(super) struct Writer<'a> {
    pub program: &'a Program,
    namer: Namer,
    variables: HashMap<Entity, String>,
    versions: usize,
    names: usize,
}

impl<'a> Writer<'a> {
    /// The body of a `fn(r: &mut Frame) -> Option<Value>`, and the types that it is likely to leave.
    pub fn body(program: &'a Program, guesses: &Shape) -> Option<(String, Shape)> {
        let fields = guesses.iter().map(|(name, ty)| (Entity::Field(name.clone()), guess(*ty)));
        let (mut scope, variables) = (Scope(fields.collect()), HashMap::default());
        let namer = Namer::avoiding(&["r", "ops", "scripts", "given", "value"]);
        let mut writer = Self { program, namer, variables, versions: 0, names: 0 };
        let mut lines = writer.block(&program.body, &mut scope)?;
        lines.extend((!has_returned(&lines)).then(|| Line::Return(some("Value::Null"))));
        let left = scope.fields().map(|(name, it)| (name.clone(), it.ty)).collect();
        Some((print(&lines, true), left))
    }

    pub fn field(&self, key: Key) -> Entity {
        Entity::Field(self.program.keys[key.0].clone())
    }

    /// A new use of a field's name on a frame.
    pub fn name(&mut self, root: Root, key: Key) -> String {
        self.names += 1;
        let root = if root == Root::Record { "record" } else { "state" };
        format!("Name::{root}({}, {})", self.names - 1, literal(&self.program.keys[key.0]))
    }

    fn path(&mut self, place: &Place) -> String {
        joined(place.parents.iter().chain([&place.key]).map(|key| self.name(place.root, *key)))
    }

    /// Gives the variable's name.
    fn bind(&mut self, entity: Entity, ty: Type, scope: &mut Scope) -> String {
        let name = match &entity {
            Entity::Local(local) => &self.program.locals[*local],
            Entity::Field(name) => name,
        };
        let path =
            self.variables.entry(entity.clone()).or_insert_with(|| self.namer.variable(name));
        self.versions += 1;
        scope.set(entity, Binding { path: path.clone(), ty, version: self.versions });
        path.clone()
    }

    fn block(&mut self, statements: &[Statement], scope: &mut Scope) -> Option<Vec<Line>> {
        let mut lines = Vec::new();
        for statement in statements {
            if !has_returned(&lines) {
                lines.push(self.statement(statement, scope)?);
            }
        }
        Some(lines)
    }

    fn statement(&mut self, statement: &Statement, scope: &mut Scope) -> Option<Line> {
        Some(match statement {
            Statement::Let(local, value) => {
                let value = self.expr(value, scope)?;
                Line::Let(self.bind(Entity::Local(*local), value.ty, scope), value.own())
            }
            Statement::If(condition, then, otherwise) => {
                self.branch(condition, then, otherwise, scope)?
            }
            Statement::Loop(..) | Statement::Break | Statement::Continue => return None,
            Statement::Return(value) => Line::Return(some(&self.expr(value, scope)?.value())),
            Statement::Set(place, value) => {
                let value = self.expr(value, scope)?;
                if place.root == Root::Record && place.parents.is_empty() {
                    scope.set(self.field(place.key), guess(value.ty));
                }
                Line::Other(format!("r.set([{}], {})?;", self.path(place), value.value()))
            }
            Statement::Remove(place) => Line::Other(format!("r.remove([{}])?;", self.path(place))),
            Statement::Replace(root, value) => {
                let value = self.expr(value, scope)?.value();
                scope.0.retain(|(entity, _)| {
                    *root == Root::State || matches!(entity, Entity::Local(_))
                });
                let root = if *root == Root::Record { "record" } else { "state" };
                Line::Other(format!("r.set_{root}({value})?;"))
            }
        })
    }

    fn branch(
        &mut self,
        condition: &Expr,
        then: &[Statement],
        otherwise: &[Statement],
        scope: &mut Scope,
    ) -> Option<Line> {
        let condition = self.test(condition, scope)?;
        let (mut a, mut b) = (scope.clone(), scope.clone());
        let (then, otherwise) = (self.block(then, &mut a)?, self.block(otherwise, &mut b)?);
        match (has_returned(&then), has_returned(&otherwise)) {
            (true, true) => return Some(Line::Fork(condition, then, otherwise)),
            (true, false) => a = b.clone(),
            (false, true) => b = a.clone(),
            (false, false) => {}
        }
        let before = std::mem::take(scope);
        let (mut pattern, mut given) = (Vec::new(), [Vec::new(), Vec::new()]);
        for (entity, one) in a.0 {
            let is_field = matches!(entity, Entity::Field(_));
            let Some(other) = b.get(&entity).filter(|_| is_field || before.get(&entity).is_some())
            else {
                continue;
            };
            let ty = one.ty.or(other.ty);
            if is_field || (one == *other && before.get(&entity) == Some(other)) {
                scope.set(entity, Binding { ty, ..one });
                continue;
            }
            given[0].push(one.moved().widened(ty));
            given[1].push(other.moved().widened(ty));
            pattern.push(self.bind(entity, ty, scope));
        }
        let [then, otherwise] = [(then, &given[0]), (otherwise, &given[1])]
            .map(|(lines, given)| ending_in(lines, given));
        let otherwise =
            if otherwise.is_empty() { otherwise } else { format!("else {{ {otherwise} }}") };
        let text = format!("if {condition} {{ {then} }} {otherwise}");
        Some(if pattern.is_empty() { Line::Other(text) } else { Line::Let(tuple(pattern), text) })
    }
}

/// A branch whose value is `given`, unless it returns.
fn ending_in(mut lines: Vec<Line>, given: &[String]) -> String {
    if given.is_empty() || has_returned(&lines) {
        return print(&lines, false);
    }
    let mut value = tuple(given.to_vec());
    if let Some(Line::Let(_, last)) =
        lines.pop_if(|line| matches!(line, Line::Let(name, _) if *name == value))
    {
        value = last;
    }
    format!("{} ({value})", print(&lines, false))
}
