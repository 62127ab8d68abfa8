//! Cutting and joining the text of scripts. The compiler checks each result.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use crate::record::Text;
use crate::script::ir::{Expr, FieldSet, Place, Program, Root, Statement};
use crate::script::{Kind, Script};

/// Each costs a compilation.
const MOST_SEMICOLONS: usize = 256;

fn lowered(source: &str, kind: Kind) -> Option<Program> {
    Script::compile(source, kind).ok()?.program().cloned()
}

/// What the rest of a map's script, and the stages after it, depend on.
#[derive(Clone)]
struct Needs<'a> {
    program: &'a Program,
    at_the_end: &'a FieldSet,
    fields: FieldSet,
    /// Those that are used at all, since even an assignment needs the `let`.
    locals: BTreeSet<usize>,
}

impl<'a> Needs<'a> {
    fn new(program: &'a Program, at_the_end: &'a FieldSet) -> Self {
        Self { program, at_the_end, fields: at_the_end.clone(), locals: BTreeSet::new() }
    }

    fn outermost(&self, place: &Place) -> &'a Text {
        &self.program.keys[place.parents.first().unwrap_or(&place.key).0]
    }

    fn is_dead(&self, statement: &Statement) -> bool {
        !self.fields.is_open
            && match statement {
                Statement::Let(local, _) => !self.locals.contains(local),
                Statement::Set(place, _) | Statement::Remove(place) => {
                    !self.fields.named.contains(self.outermost(place))
                }
                Statement::Replace(..) => self.fields.is_empty(),
                Statement::If(_, then, otherwise) => {
                    then.iter().chain(otherwise).all(|inner| self.is_dead(inner))
                }
                Statement::Return(_) => false,
            }
    }

    /// Goes from after the statements to before them.
    fn step_back(&mut self, statements: &[Statement]) {
        for statement in statements.iter().rev() {
            match statement {
                Statement::Let(local, _) => drop(self.locals.insert(*local)),
                Statement::Set(place, _) if place.parents.is_empty() => {
                    self.fields.named.remove(self.outermost(place));
                }
                Statement::Set(place, _) | Statement::Remove(place) => {
                    self.fields.named.insert(self.outermost(place).clone());
                }
                Statement::Replace(..) => self.fields = FieldSet::default(),
                Statement::If(_, then, otherwise) => {
                    let mut other = self.clone();
                    other.step_back(otherwise);
                    self.step_back(then);
                    self.fields.add(&other.fields);
                    self.locals.extend(other.locals);
                }
                Statement::Return(_) => self.fields = self.at_the_end.clone(),
            }
            statement.operand().into_iter().for_each(|operand| self.read(operand));
        }
    }

    fn read(&mut self, expr: &Expr) {
        match expr {
            Expr::Whole(Root::Record) => self.fields.is_open = true,
            Expr::Field(Root::Record, key) | Expr::Has(Root::Record, key) => {
                self.fields.named.insert(self.program.keys[key.0].clone());
            }
            Expr::Local(local) => drop(self.locals.insert(*local)),
            _ => expr.operands().iter().for_each(|operand| self.read(operand)),
        }
    }

    /// Whether each of these runs of statements is needed.
    fn judge(mut self, runs: &[Range<usize>]) -> Vec<bool> {
        let mut verdicts = vec![true; runs.len()];
        for (run, is_needed) in runs.iter().zip(&mut verdicts).rev() {
            let statements = &self.program.body[run.clone()];
            *is_needed = run.is_empty() || !statements.iter().all(|it| self.is_dead(it));
            if *is_needed {
                self.step_back(statements);
            }
        }
        verdicts
    }
}

/// The fields that a map needs, if those `after` it are.
pub(super) fn needs_before(program: &Program, after: &FieldSet) -> FieldSet {
    let mut needs = Needs::new(program, after);
    needs.step_back(&program.body);
    needs.fields
}

pub(super) fn is_dead(program: &Program, after: &FieldSet) -> bool {
    let needs = Needs::new(program, after);
    !after.is_open && program.body.iter().all(|statement| needs.is_dead(statement))
}

pub(super) struct Sliced {
    pub source: String,
    pub program: Program,
    pub removed: usize,
}

/// A map's script without the statements that nothing needs, if it has some of each.
pub(super) fn slice(source: &str, program: &Program, after: &FieldSet) -> Option<Sliced> {
    let singly: Vec<_> = (0..program.body.len()).map(|at| at..at + 1).collect();
    if !Needs::new(program, after).judge(&singly).contains(&false) || has_like_literals(&[program])
    {
        return None;
    }
    let (texts, runs): (Vec<_>, Vec<_>) = pieces(source, program)?.into_iter().unzip();
    let verdicts = Needs::new(program, after).judge(&runs);
    let kept = || (0..runs.len()).filter(|&at| verdicts[at]);
    let text: String = kept().map(|at| texts[at]).collect();
    let source = format!("{}{}", text.trim(), if source.ends_with('\n') { "\n" } else { "" });
    let (removed, program) = (runs.len() - kept().count(), lowered(&source, Kind::Update)?);
    let is_whole = program.body.len() == kept().map(|at| runs[at].len()).sum::<usize>();
    (removed > 0 && is_whole).then_some(Sliced { source, program, removed })
}

/// Cuts after each `;` that ends a top-level statement, and gives each piece its part of the body.
fn pieces<'s>(source: &'s str, program: &Program) -> Option<Vec<(&'s str, Range<usize>)>> {
    let (mut pieces, mut start, mut done) = (Vec::new(), 0, 0);
    let may_have_comments = source.contains("//") || source.contains("/*");
    for (at, _) in source.match_indices(';').take(MOST_SEMICOLONS) {
        let (prefix, rest) = source.split_at(at + 1);
        let is_comment = || lowered(&format!("{prefix} )"), Kind::Update).is_some();
        if at < start || (may_have_comments && is_comment()) {
            continue;
        }
        let Some(so_far) = lowered(prefix, Kind::Update) else { continue };
        let line = rest.split_inclusive('\n').next().unwrap_or_default();
        let ends_the_line = line.trim().is_empty() || line.trim().starts_with("//");
        let end = prefix.len() + if ends_the_line { line.len() } else { 0 };
        pieces.push((&source[start..end], done..so_far.body.len()));
        (start, done) = (end, so_far.body.len());
    }
    pieces.push((&source[start..], done..program.body.len()));
    pieces.iter().all(|(_, run)| program.body.get(run.clone()).is_some()).then_some(pieces)
}

/// Of two `#{..}` with the same keys, the first in a script decides the order of both.
fn has_like_literals(programs: &[&Program]) -> bool {
    fn is_repeated<'a>(expr: &'a Expr, seen: &mut HashSet<BTreeSet<&'a Text>>) -> bool {
        matches!(expr, Expr::Record(names, _) if !seen.insert(names.iter().collect()))
            || expr.operands().iter().any(|inner| is_repeated(inner, seen))
    }
    let (statements, mut seen) = (programs.iter().flat_map(|it| it.statements()), HashSet::new());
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
    let is_one_expression = |program: &Program| matches!(program.body[..], [Statement::Return(_)]);
    if !programs.iter().all(|program| is_one_expression(program)) || has_like_literals(&programs) {
        return None;
    }
    let part = |(source, _): &&(String, Program)| {
        format!("({}{})", source.trim(), if ends_in_comment(source.trim()) { "\n" } else { "" })
    };
    let source = scripts.iter().map(part).collect::<Vec<_>>().join(" && ");
    is_one_expression(&lowered(&source, Kind::Condition)?).then_some(source)
}

/// It may also say so of a `//` in a string.
fn ends_in_comment(source: &str) -> bool {
    source.lines().last().is_some_and(|line| line.contains("//"))
}
