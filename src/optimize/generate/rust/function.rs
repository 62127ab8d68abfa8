//! A script's statements as the body of a function, on a struct or on a `Frame`.
//!
//! Each assignment binds its variable anew, since its type may change, and an `if` gives the new
//! values of all that its branches assign. A struct is left as it is until nothing can fail.

use super::code::{Code, Type, joined, literal, some};
use super::names::Namer;
use crate::extend::HashMap;
use crate::record::Text;
use crate::script::ir::{Expr, Key, Place, Program, Root, Statement};

/// Fields, in order.
pub(super) type Shape = Vec<(Text, Type)>;

/// The identifiers of a struct's fields.
pub(super) fn members(shape: &Shape) -> Vec<String> {
    let mut namer = Namer::avoiding(&[]);
    shape.iter().map(|(name, _)| namer.variable(name)).collect()
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Entity {
    Local(usize),
    /// On a frame, only its type counts, as a guess.
    Field(Text),
}

#[derive(Clone, PartialEq)]
pub(super) struct Binding {
    path: String,
    pub ty: Type,
    /// Which assignment made it. 0 is for a field as it came.
    version: usize,
}

impl Binding {
    pub fn read(&self) -> Code {
        Code::place(self.ty, &self.path)
    }

    /// For its last use.
    fn moved(&self) -> Code {
        if self.version == 0 { self.read() } else { Code::owned(self.ty, &self.path) }
    }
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
    pub is_on_struct: bool,
    is_condition: bool,
    namer: Namer,
    variables: HashMap<Entity, String>,
    versions: usize,
    names: usize,
}

impl<'a> Writer<'a> {
    /// The body of a `fn(r: &mut Frame) -> Option<Value>`, and the types that it is likely to leave.
    pub fn on_frame(program: &'a Program, guesses: &Shape) -> Option<(String, Shape)> {
        let (mut lines, scope) = Self::write(program, guesses, false, false)?;
        lines.extend((!has_returned(&lines)).then(|| Line::Return(some("Value::Null"))));
        Some((
            print(&lines, true),
            scope.fields().map(|(name, it)| (name.clone(), it.ty)).collect(),
        ))
    }

    /// The body of a `fn(r: &T) -> Option<bool>`.
    pub fn condition(program: &'a Program, shape: &Shape) -> Option<String> {
        let (lines, _) = Self::write(program, shape, true, true)?;
        has_returned(&lines).then(|| print(&lines, true))
    }

    /// The statements of a `fn(r: &mut T) -> Option<U>`, the fields of `U`, and their initialisers.
    pub fn update(program: &'a Program, shape: &Shape) -> Option<(String, Shape, String)> {
        let (lines, scope) = Self::write(program, shape, true, false)?;
        let shape: Shape = scope.fields().map(|(name, it)| (name.clone(), it.ty)).collect();
        let fields =
            members(&shape).into_iter().zip(scope.fields()).map(|(member, (_, from))| match from {
                Binding { path, .. } if *path == member => member,
                Binding { path, ty, version: 0 } if !ty.is_copy() => {
                    format!("{member}: take(&mut {path})")
                }
                Binding { path, .. } => format!("{member}: {path}"),
            });
        let fields = joined(fields);
        Some((print(&lines, true), shape, fields))
    }

    fn write(
        program: &'a Program,
        shape: &Shape,
        is_on_struct: bool,
        is_condition: bool,
    ) -> Option<(Vec<Line>, Scope)> {
        let fields = shape.iter().zip(members(shape)).map(|((name, ty), member)| {
            (
                Entity::Field(name.clone()),
                Binding { path: format!("r.{member}"), ty: *ty, version: 0 },
            )
        });
        let (mut scope, variables) = (Scope(fields.collect()), HashMap::default());
        let namer = Namer::avoiding(&["r", "take", "ops", "scripts", "given", "value"]);
        let mut writer =
            Self { program, is_on_struct, is_condition, namer, variables, versions: 0, names: 0 };
        Some((writer.block(&program.body, &mut scope)?, scope))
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
            Statement::Return(value) if self.is_condition => {
                Line::Return(some(&self.test(value, scope)?))
            }
            _ if self.is_on_struct => self.change_struct(statement, scope)?,
            Statement::Return(value) => Line::Return(some(&self.expr(value, scope)?.value())),
            Statement::Set(place, value) => {
                let value = self.expr(value, scope)?;
                if place.root == Root::Record && place.parents.is_empty() {
                    let guess = Binding { path: String::new(), ty: value.ty, version: 0 };
                    scope.set(self.field(place.key), guess);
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

    fn change_struct(&mut self, statement: &Statement, scope: &mut Scope) -> Option<Line> {
        match statement {
            Statement::Set(place, value) if place.parents.is_empty() => {
                let value = self.expr(value, scope)?;
                Some(Line::Let(self.bind(self.field(place.key), value.ty, scope), value.own()))
            }
            Statement::Remove(place) if place.parents.is_empty() => {
                let field = self.field(place.key);
                scope.0.remove(scope.0.iter().position(|(entity, _)| *entity == field)?);
                Some(Line::Other(String::new()))
            }
            Statement::Replace(_, Expr::Record(names, values)) if !names.is_empty() => {
                let values: Vec<_> =
                    values.iter().map(|it| self.expr(it, scope)).collect::<Option<_>>()?;
                scope.0.retain(|(entity, _)| matches!(entity, Entity::Local(_)));
                let fields = names.iter().cloned().map(Entity::Field).zip(&values);
                let pattern =
                    tuple(fields.map(|(field, it)| self.bind(field, it.ty, scope)).collect());
                Some(Line::Let(pattern, tuple(values.iter().map(Code::own).collect())))
            }
            _ => None,
        }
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
        if self.is_on_struct && !a.fields().map(|it| it.0).eq(b.fields().map(|it| it.0)) {
            return None;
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
            if (is_field && !self.is_on_struct)
                || (one == *other && before.get(&entity) == Some(other))
            {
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
