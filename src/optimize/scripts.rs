//! What scripts need, and joining their text. The compiler checks each result.

use std::collections::BTreeSet;

use crate::extend::HashSet;
use crate::record::Text;
use crate::script::ir::{Expr, FieldSet, Program, Statement};
use crate::script::{Kind, Script};

fn lowered(source: &str, kind: Kind) -> Option<Program> {
    Script::compile(source, kind).ok()?.program().cloned()
}

/// The fields that a map needs, if those `after` it are.
pub(super) fn needs_before(program: &Program, after: &FieldSet) -> FieldSet {
    let mut needs = Needs { program, at_the_end: after, fields: after.clone() };
    needs.step_back(&program.body);
    needs.fields
}

/// What the rest of a map's script, and the stages after it, depend on.
#[derive(Clone)]
struct Needs<'a> {
    program: &'a Program,
    at_the_end: &'a FieldSet,
    fields: FieldSet,
}

impl Needs<'_> {
    /// Goes from after the statements to before them.
    fn step_back(&mut self, statements: &[Statement]) {
        for statement in statements.iter().rev() {
            match statement {
                Statement::Let(..) => {}
                Statement::Set(place, _) if place.parents.is_empty() => {
                    self.fields.named.remove(&self.program.keys[place.key.0]);
                }
                Statement::Set(place, _) | Statement::Remove(place) => {
                    let outermost = place.parents.first().unwrap_or(&place.key);
                    self.fields.named.insert(self.program.keys[outermost.0].clone());
                }
                Statement::Replace(..) => self.fields = FieldSet::default(),
                Statement::If(_, then, otherwise) => {
                    let mut other = self.clone();
                    other.step_back(otherwise);
                    self.step_back(then);
                    self.fields.add(&other.fields);
                }
                Statement::Return(_) => self.fields = self.at_the_end.clone(),
                Statement::Loop(..) | Statement::Break | Statement::Continue => {
                    self.fields = FieldSet::all()
                }
            }
            statement.operand().inspect(|it| self.program.note_reads(it, &mut self.fields));
        }
    }
}

/// Of two `#{..}` with the same keys, the first in a script decides the order of both.
fn has_like_literals(programs: &[&Program]) -> bool {
    fn is_repeated<'a>(expr: &'a Expr, seen: &mut HashSet<BTreeSet<&'a Text>>) -> bool {
        matches!(expr, Expr::Record(names, _) if !seen.insert(names.iter().collect()))
            || expr.operands().iter().any(|inner| is_repeated(inner, seen))
    }
    let (statements, mut seen) =
        (programs.iter().flat_map(|it| it.statements()), HashSet::default());
    statements.filter_map(Statement::operand).any(|expr| is_repeated(expr, &mut seen))
}

/// One script for maps that follow each other.
pub(super) fn join_maps(scripts: &[&(String, Program)]) -> Option<String> {
    let programs: Vec<_> = scripts.iter().map(|(_, program)| program).collect();
    // After `r = #{..}`, Rhai's `r` is a map that keeps no order, until the script ends.
    let must_be_last = |it: &Statement| matches!(it, Statement::Return(_) | Statement::Replace(..));
    let (_, earlier) = programs.split_last()?;
    if earlier.iter().flat_map(|it| it.statements()).any(must_be_last)
        || has_like_literals(&programs)
    {
        return None;
    }
    let part = |(source, program): &&(String, Program)| {
        let source = source.trim();
        match (program.locals.len(), ends_in_comment(source), source.ends_with(';')) {
            (1.., ..) => format!("{{\n{source}\n}}\n"),
            (_, true, _) => format!("{source}\n;\n"),
            (_, _, true) => format!("{source}\n"),
            _ => format!("{source};\n"),
        }
    };
    let source: String = scripts.iter().map(part).collect();
    let length: usize = programs.iter().map(|program| program.body.len()).sum();
    (lowered(&source, Kind::Update)?.body.len() == length).then_some(source)
}

/// One condition for filters that follow each other.
pub(super) fn join_filters(scripts: &[&(String, Program)]) -> Option<String> {
    let programs: Vec<_> = scripts.iter().map(|(_, program)| program).collect();
    if !programs.iter().all(|program| is_one_expression(program)) || has_like_literals(&programs) {
        return None;
    }
    let parts: Vec<_> = scripts.iter().map(|(source, _)| in_parentheses(source)).collect();
    let source = parts.join(" && ");
    is_one_expression(&lowered(&source, Kind::Condition)?).then_some(source)
}

/// A condition that is false only where that of `source` is, and all of `conditions` hold.
pub(super) fn weakened(source: &str, conditions: &[String]) -> Option<String> {
    if conditions.is_empty() {
        return Some(source.to_owned());
    }
    let source = format!("{} || !({})", in_parentheses(source), conditions.join(" && "));
    is_one_expression(&lowered(&source, Kind::Condition)?).then_some(source)
}

pub(super) fn is_one_expression(program: &Program) -> bool {
    matches!(program.body[..], [Statement::Return(_)])
}

fn in_parentheses(source: &str) -> String {
    format!("({}{})", source.trim(), if ends_in_comment(source.trim()) { "\n" } else { "" })
}

/// It may also say so of a `//` in a string.
fn ends_in_comment(source: &str) -> bool {
    source.lines().last().is_some_and(|line| line.contains("//"))
}
