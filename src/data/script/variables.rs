//! The variables in scope while `usage` goes through a script, and what is done to each.

use rhai::{Expr, Position};

use super::chain::Link;
use super::{Kind, ScriptError};
use crate::extend::HashSet;

/// A variable, or something within one of its fields.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Mention<'a> {
    variable: &'a str,
    field: Option<&'a str>,
}

impl<'a> Mention<'a> {
    /// Of a chain that starts at a variable.
    pub fn of(start: &'a Expr, links: &[Link<'a>]) -> Option<Self> {
        let Expr::Variable(variable, ..) = start else { return None };
        let field = if let Some(Link::Name(name)) = links.first() { Some(*name) } else { None };
        Some(Self { variable: &variable.1, field })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// `r` or `state`.
    Given,
    /// A loop's variable or a parameter, which is a copy.
    Item,
    /// A copy of a part of one of those.
    Field,
    Own,
}

struct Variable<'a> {
    name: &'a str,
    origin: Origin,
    /// How many closures it is declared within.
    level: usize,
    /// The last change of a copy, unless something has read it since.
    unread_change: Option<Position>,
    last_read: usize,
    /// The fields that closures read which may be called later. `None` is for all.
    captured: Vec<Option<&'a str>>,
}

pub(super) struct Variables<'a> {
    kind: Kind,
    scope: Vec<Variable<'a>>,
    /// For each closure around this place, whether it may be called later.
    closures: Vec<bool>,
    reads: usize,
    shared: HashSet<String>,
    /// Each call such as `push(list, 1)`: the variable, the function and the place.
    changes_by_functions: Vec<(&'a str, &'a str, Position)>,
}

impl<'a> Variables<'a> {
    pub fn new(kind: Kind) -> Self {
        let (scope, closures, reads, shared, changes_by_functions) = Default::default();
        let mut this = Self { kind, scope, closures, reads, shared, changes_by_functions };
        ["r", "state"].into_iter().for_each(|name| this.declare(name, Origin::Given));
        this
    }

    pub fn count(&self) -> usize {
        self.scope.len()
    }

    pub fn declare(&mut self, name: &'a str, origin: Origin) {
        let (level, captured) = (self.closures.len(), Vec::new());
        self.scope.push(Variable {
            name,
            origin,
            level,
            unread_change: None,
            last_read: 0,
            captured,
        });
    }

    /// The variable that was declared last holds a changed copy.
    pub fn expect_read(&mut self, at: Position) {
        self.scope.last_mut().into_iter().for_each(|it| it.unread_change = Some(at));
    }

    /// Ends the scope of all but the first `count`.
    pub fn leave(&mut self, count: usize) -> Result<(), ScriptError> {
        let lost = self.scope.drain(count..).find_map(|it| Some((it.name, it.unread_change?)));
        let Some((name, at)) = lost else { return Ok(()) };
        let how = "as in `r.items = r.items.map(|x| { x.n += 1; x })`";
        let why = format!("`{name}` is a copy, so this change is lost; assign the result, {how}");
        Err(ScriptError::new(why, at))
    }

    pub fn enter_closure(&mut self, is_stored: bool) {
        self.closures.push(is_stored);
    }

    pub fn leave_closure(&mut self) {
        self.closures.pop();
    }

    pub fn is_in_closure(&self) -> bool {
        !self.closures.is_empty()
    }

    /// Whether its value comes from outside the script's own variables.
    pub fn is_outside(&self, place: Mention<'_>) -> bool {
        self.scope
            .iter()
            .rfind(|it| it.name == place.variable)
            .is_some_and(|it| it.origin != Origin::Own)
    }

    /// Whether it is one of the script's own variables, from outside the closure around this place.
    pub fn is_captured(&self, place: Mention<'_>) -> bool {
        let variable = self.scope.iter().rfind(|it| it.name == place.variable);
        variable.is_some_and(|it| it.origin == Origin::Own && it.level < self.closures.len())
    }

    /// A mark for [`repeat_from`](Self::repeat_from).
    pub fn now(&self) -> usize {
        self.reads
    }

    /// At the end of a loop, whose next round reads what this one has changed.
    pub fn repeat_from(&mut self, start: usize) {
        self.scope
            .iter_mut()
            .filter(|it| it.last_read > start)
            .for_each(|it| it.unread_change = None);
    }

    pub fn read(&mut self, place: Mention<'a>) {
        let Some(variable) = self.scope.iter_mut().rfind(|it| it.name == place.variable) else {
            return;
        };
        self.reads += 1;
        (variable.unread_change, variable.last_read) = (None, self.reads);
        if self.closures[variable.level..].contains(&true) {
            variable.captured.push(place.field);
        }
    }

    /// `is_whole` is for `x = ..`, as against `x.field = ..`.
    pub fn assign(
        &mut self,
        place: Mention<'a>,
        is_whole: bool,
        at: Position,
    ) -> Result<(), ScriptError> {
        self.change(place, at)?;
        match self.scope.iter_mut().rfind(|it| it.name == place.variable) {
            Some(variable) if variable.origin == Origin::Given && !self.kind.may_write() => {
                return Err(ScriptError::new(
                    "this script cannot change `r`; to compare, write `==`",
                    at,
                ));
            }
            // Nobody takes that for a change of the field.
            Some(variable) if variable.origin == Origin::Field && is_whole => {
                (variable.origin, variable.unread_change) = (Origin::Own, None);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn change(&mut self, place: Mention<'a>, at: Position) -> Result<(), ScriptError> {
        let Some(variable) = self.scope.iter_mut().rfind(|it| it.name == place.variable) else {
            return Ok(());
        };
        let is_by_closure = variable.level < self.closures.len();
        if is_by_closure && variable.origin == Origin::Given {
            let why = "a closure has only a copy of `r` and `state`; use a `for` loop";
            return Err(ScriptError::new(why, at));
        }
        let meets = |field: &Option<&str>| field.zip(place.field).is_none_or(|(a, b)| a == b);
        if is_by_closure || variable.captured.iter().any(meets) {
            self.shared.insert(variable.name.to_owned());
        } else if matches!(variable.origin, Origin::Item | Origin::Field) {
            variable.unread_change = Some(at);
        }
        Ok(())
    }

    pub fn note_change_by_function(&mut self, place: Mention<'a>, function: &'a str, at: Position) {
        self.changes_by_functions.push((place.variable, function, at));
    }

    /// The variables that change while a closure has them, so that a copy would not do.
    pub fn into_shared(self) -> Result<HashSet<String>, ScriptError> {
        // Rhai gives a function a copy of a shared variable.
        match self.changes_by_functions.iter().find(|(name, ..)| self.shared.contains(*name)) {
            Some((name, function, at)) => {
                let why =
                    format!("this `{function}` changes only a copy; write `{name}.{function}(..)`");
                Err(ScriptError::new(why, *at))
            }
            None => Ok(self.shared),
        }
    }
}
