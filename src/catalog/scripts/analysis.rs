//! Which fields a script leaves in its records.

use std::sync::LazyLock;

use crate::config::FieldRule;
use crate::record::{Names, Record, Value};
use crate::script::ir::{Expr, Program, Root, Statement};
use crate::script::{Kind, Script};

/// For a script that changes `r`. It is compiled only if someone asks.
pub(super) fn fields_of(source: &str, kind: Kind) -> FieldRule {
    let source = source.to_owned();
    let program = LazyLock::new(move || Script::compile(&source, kind).ok()?.program().cloned());
    FieldRule::new(move |asked| {
        let (program, mut endings) = (program.as_ref()?, Vec::new());
        let last = follow(program, &program.body, asked.every_input(), &mut endings);
        FieldRule::agreed(endings.into_iter().chain(last))
    })
}

/// The fields of `r` after `statements`, if their end is reached. Each `return` adds to `endings`.
fn follow(
    program: &Program,
    statements: &[Statement],
    mut names: Option<Names>,
    endings: &mut Vec<Option<Names>>,
) -> Option<Option<Names>> {
    let changed = |names: Option<Names>, change: &dyn Fn(&mut Record)| {
        let mut record = names?.record(Vec::new());
        change(&mut record);
        Some(record.into_parts().0)
    };
    for statement in statements {
        names = match statement {
            Statement::Set(at, _) if at.root == Root::Record && at.parents.is_empty() => {
                changed(names, &|record| record.set(&program.keys[at.key.0], Value::Null))
            }
            Statement::Remove(at) if at.root == Root::Record && at.parents.is_empty() => {
                changed(names, &|record| drop(record.remove(&program.keys[at.key.0])))
            }
            Statement::Replace(Root::Record, Expr::Record(new, _)) => Some(new.clone()),
            Statement::Replace(Root::Record, _) => None,
            Statement::Loop(..) | Statement::Break | Statement::Continue => None,
            Statement::If(_, then, otherwise) => {
                let ends = [then, otherwise].map(|it| follow(program, it, names.clone(), endings));
                ends.iter().flatten().next()?;
                FieldRule::agreed(ends.into_iter().flatten())
            }
            Statement::Return(value) => {
                let drops_it = *value == Expr::Constant(Value::Bool(false));
                endings.extend((!drops_it).then_some(names));
                return None;
            }
            Statement::Let(..) | Statement::Set(..) | Statement::Remove(_) => names,
            Statement::Replace(Root::State, _) => names,
        };
    }
    Some(names)
}
