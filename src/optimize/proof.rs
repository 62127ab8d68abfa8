//! Proving that stages cannot fail on a record, so that it may be dropped before it reaches them.
//!
//! A proof may assume that the record's fields are of the kinds that a profile has seen. What it
//! assumes becomes a condition, which is tested on each record. `None` is for "it may fail". The
//! limits on the size of a script's values are left out of account.

use std::collections::BTreeMap;

use crate::config::registry::effects::Role;
use crate::config::{Effects, Passes};
use crate::extend::HashMap;
use crate::record::{Text, Value};
use crate::script::ir::{Arithmetic, Comparison, Expr, Function, Program, Statement};

/// A little below the largest integer, since bounds are rounded.
const MOST_INT: f64 = 9e18;
/// What may be assumed of integers, from the least to the most.
const INT_BOUNDS: [Bound; 5] = [
    Bound::NONE,
    Bound { size: 1e15, is_signed: true },
    Bound { size: 1e9, is_signed: true },
    Bound { size: 1e15, is_signed: false },
    Bound { size: 1e9, is_signed: false },
];

/// A number is no further from zero than `size`. If that is not finite, it may be NaN too.
#[derive(Clone, Copy, PartialEq)]
struct Bound {
    size: f64,
    is_signed: bool,
}

impl Bound {
    const NONE: Self = Self { size: f64::INFINITY, is_signed: true };

    fn int(self) -> Option<Type> {
        (self.size < MOST_INT).then_some(Type::Int(self))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Bool,
    Int(Bound),
    Float(Bound),
    Text,
    List,
    Any,
}

impl Type {
    fn of(constant: &Value) -> Self {
        let bound = |number: f64| Bound { size: number.abs(), is_signed: number < 0.0 };
        match *constant {
            Value::Bool(_) => Self::Bool,
            Value::Int(int) => Self::Int(bound(int as f64)),
            Value::Float(float) => Self::Float(bound(float)),
            Value::Text(_) => Self::Text,
            _ => Self::Any,
        }
    }

    fn or(self, other: Self) -> Self {
        let wider = |a: Bound, b: Bound| Bound {
            size: a.size + b.size,
            is_signed: a.is_signed || b.is_signed,
        };
        match (self, other) {
            _ if self == other => self,
            (Self::Int(a), Self::Int(b)) => Self::Int(wider(a, b)),
            (Self::Float(a), Self::Float(b)) => Self::Float(wider(a, b)),
            _ => Self::Any,
        }
    }

    fn bound(self) -> Option<Bound> {
        if let Self::Int(bound) | Self::Float(bound) = self { Some(bound) } else { None }
    }

    fn compares_with(self, other: Self) -> bool {
        (self, other) == (Self::Text, Self::Text) || self.bound().and(other.bound()).is_some()
    }
}

pub(super) fn never_fails(stage: &Effects) -> bool {
    conditions(&[stage], &[]).is_some_and(|conditions| conditions.is_empty())
}

/// Conditions, as scripts, under which a record passes these stages without a failure.
/// `seen` has the kinds of the fields that come to the first.
pub(super) fn conditions(stages: &[&Effects], seen: &[(Text, Vec<String>)]) -> Option<Vec<String>> {
    INT_BOUNDS.into_iter().find_map(|ints| {
        let mut proof = Proof { seen, ints, assumed: BTreeMap::new(), known: Known::default() };
        stages.iter().try_for_each(|stage| proof.stage(stage))?;
        proof.assumed.iter().map(|(name, ty)| condition(name, *ty)).collect()
    })
}

fn condition(name: &str, ty: Type) -> Option<String> {
    // `${` would be taken for a variable of the file.
    if name.contains(|c: char| c.is_control() || "\"\\$".contains(c)) {
        return None;
    }
    let field = format!("r[\"{name}\"]");
    let is = |kind: &str| format!("type_of({field}) == \"{kind}\"");
    Some(match ty {
        Type::Int(Bound::NONE) => is("i64"),
        Type::Int(Bound { size, is_signed }) => {
            let least = if is_signed { -size } else { 0.0 };
            format!("{} && {field} >= {least} && {field} <= {size}", is("i64"))
        }
        Type::Bool => is("bool"),
        Type::Float(_) => is("f64"),
        Type::Text => is("string"),
        Type::List => is("array"),
        Type::Any => format!("\"{name}\" in r"),
    })
}

#[derive(Clone, Default)]
struct Known {
    /// The fields that are no longer as they came. `None` may be absent.
    changed: HashMap<Text, Option<Type>>,
    /// Any other may be absent.
    is_closed: bool,
    locals: HashMap<usize, Type>,
}

impl Known {
    /// What holds after either of two branches.
    fn merge(&mut self, other: Self) {
        self.changed.iter_mut().for_each(|(name, ty)| {
            *ty = ty.zip(other.changed.get(name).copied().flatten()).map(|(a, b)| a.or(b));
        });
        other.changed.into_keys().for_each(|name| _ = self.changed.entry(name).or_default());
        self.is_closed |= other.is_closed;
        for (local, ty) in &mut self.locals {
            *ty = other.locals.get(local).map_or(Type::Any, |other| ty.or(*other));
        }
    }

    fn replace(&mut self, fields: impl IntoIterator<Item = (Text, Type)>) {
        self.changed = fields.into_iter().map(|(name, ty)| (name, Some(ty))).collect();
        self.is_closed = true;
    }
}

struct Proof<'a> {
    seen: &'a [(Text, Vec<String>)],
    ints: Bound,
    assumed: BTreeMap<Text, Type>,
    known: Known,
}

impl Proof<'_> {
    fn stage(&mut self, stage: &Effects) -> Option<()> {
        let Effects { role, reads, writes, passes, script, keeps_on_error, .. } = stage;
        match (role, script) {
            (Role::Other, _) => return None,
            _ if *keeps_on_error => return Some(()),
            (_, Some((_, program))) => {
                let is_condition = *role == Role::Filter;
                if is_condition && !matches!(program.body.last(), Some(Statement::Return(_))) {
                    return None;
                }
                self.known.locals.clear();
                self.block(program, &program.body, is_condition)?;
                if !program.statements().iter().any(|it| matches!(it, Statement::Return(_))) {
                    return Some(());
                }
            }
            // It asks only that its fields be there.
            _ if *passes == Passes::Read => {
                let kept = reads.named.iter().map(|name| Some((name.clone(), self.field(name)?)));
                let kept = kept.collect::<Option<Vec<_>>>()?;
                self.known.replace(kept);
            }
            // A map fails only on what it reads.
            _ if reads.is_empty() => {}
            _ => return None,
        }
        if writes.is_open {
            self.known.replace([]);
        }
        self.known.changed.extend(writes.named.iter().map(|name| (name.clone(), None)));
        Some(())
    }

    fn field(&mut self, name: &Text) -> Option<Type> {
        match self.known.changed.get(name) {
            Some(changed) => return *changed,
            None if self.known.is_closed => return None,
            None => {}
        }
        let mut kinds = self.seen.iter().filter(|it| it.0 == *name).flat_map(|it| &it.1);
        let ty = match kinds.find(|kind| *kind != "null").map(String::as_str) {
            Some("bool") => Type::Bool,
            Some("int") => Type::Int(self.ints),
            Some("float") => Type::Float(Bound::NONE),
            Some("text") => Type::Text,
            Some("list") => Type::List,
            _ => Type::Any,
        };
        self.assumed.insert(name.clone(), ty);
        Some(ty)
    }

    fn block(&mut self, program: &Program, block: &[Statement], is_condition: bool) -> Option<()> {
        for statement in block {
            match statement {
                Statement::Let(local, value) => {
                    let ty = self.expr(program, value)?;
                    self.known.locals.insert(*local, ty);
                }
                Statement::Set(place, value) if place.parents.is_empty() => {
                    let ty = self.expr(program, value)?;
                    self.known.changed.insert(program.keys[place.key.0].clone(), Some(ty));
                }
                Statement::Remove(place) if place.parents.is_empty() => {
                    self.field(&program.keys[place.key.0])?;
                    self.known.changed.insert(program.keys[place.key.0].clone(), None);
                }
                Statement::Replace(_, Expr::Record(names, values)) => {
                    let types = self.exprs(program, values)?;
                    self.known.replace(names.iter().cloned().zip(types));
                }
                Statement::If(test, then, otherwise) => {
                    self.expr(program, test).filter(|ty| *ty == Type::Bool)?;
                    let before = self.known.clone();
                    self.block(program, then, is_condition)?;
                    let after = std::mem::replace(&mut self.known, before);
                    self.block(program, otherwise, is_condition)?;
                    self.known.merge(after);
                }
                Statement::Return(value) if is_condition => {
                    self.expr(program, value).filter(|ty| *ty == Type::Bool)?;
                }
                Statement::Return(Expr::Constant(Value::Null)) => {}
                _ => return None,
            }
        }
        Some(())
    }

    fn exprs(&mut self, program: &Program, exprs: &[Expr]) -> Option<Vec<Type>> {
        exprs.iter().map(|expr| self.expr(program, expr)).collect()
    }

    fn expr(&mut self, program: &Program, expr: &Expr) -> Option<Type> {
        // This is `r.get("name")`.
        if let Expr::If(parts) = expr
            && let [Expr::Has(_, a), Expr::Field(_, b), Expr::Constant(_)] = &**parts
            && a == b
        {
            return Some(Type::Any);
        }
        let operands = self.exprs(program, expr.operands())?;
        match (expr, &operands[..]) {
            (Expr::Constant(value), _) => Some(Type::of(value)),
            (Expr::Local(local), _) => self.known.locals.get(local).copied(),
            (Expr::Field(_, key), _) => self.field(&program.keys[key.0]),
            (Expr::Has(..), _) => Some(Type::Bool),
            (Expr::Whole(_) | Expr::Record(..), _) | (Expr::Coalesce(_), [Type::Any, ..]) => {
                Some(Type::Any)
            }
            (Expr::Coalesce(_), [first, ..]) => Some(*first),
            (Expr::List(_), _) => Some(Type::List),
            (Expr::Interpolate(_), _) => Some(Type::Text),
            (Expr::If(_), [Type::Bool, a, b]) => Some(a.or(*b)),
            (Expr::Not(_) | Expr::All(_) | Expr::Any(_), all) => {
                all.iter().all(|ty| *ty == Type::Bool).then_some(Type::Bool)
            }
            (Expr::Compare(how, sides), &[a, b]) => {
                let is_equality = matches!(how, Comparison::Equal | Comparison::Unequal);
                let is_simple = (a, b) == (Type::Bool, Type::Bool)
                    || sides.contains(&Expr::Constant(Value::Null));
                (a.compares_with(b) || (is_equality && is_simple)).then_some(Type::Bool)
            }
            (Expr::Arithmetic(operator, sides), &[a, b]) => arithmetic(*operator, a, b, &sides[1]),
            (Expr::Call(Function::Contains, arguments), [Type::Any, sought]) => {
                let Expr::Constant(Value::List(items)) = &arguments[0] else { return None };
                items.iter().all(|item| Type::of(item).compares_with(*sought)).then_some(Type::Bool)
            }
            (Expr::Call(function, _), arguments) => call(*function, arguments),
            _ => None,
        }
    }
}

fn arithmetic(operator: Arithmetic, left: Type, right: Type, written: &Expr) -> Option<Type> {
    if (left, right) == (Type::Text, Type::Text) {
        return (operator == Arithmetic::Add).then_some(Type::Text);
    }
    let (a, b) = left.bound().zip(right.bound())?;
    let is_divisor = matches!(written, Expr::Constant(_)) && b.size > 0.0;
    let size = match operator {
        Arithmetic::Add | Arithmetic::Subtract => a.size + b.size,
        Arithmetic::Multiply => a.size * b.size,
        Arithmetic::Divide if is_divisor => a.size / b.size,
        Arithmetic::Remainder if is_divisor => a.size,
        Arithmetic::Divide | Arithmetic::Remainder => return None,
        Arithmetic::Power => f64::INFINITY,
    };
    let is_signed = a.is_signed || b.is_signed || operator == Arithmetic::Subtract;
    let bound = Bound { size, is_signed };
    if let (Type::Int(_), Type::Int(_)) = (left, right) {
        bound.int()
    } else {
        Some(Type::Float(bound))
    }
}

fn call(function: Function, arguments: &[Type]) -> Option<Type> {
    use Function as F;
    use Type::{Bool, Float, Int, List, Text};
    Some(match (function, arguments) {
        (F::ToString | F::TypeOf, [_])
        | (F::ToUpper | F::ToLower | F::Trim, [Text])
        | (F::Replace, [Text, Text, Text])
        | (F::SubString, [Text, Int(_)] | [Text, Int(_), Int(_)]) => Text,
        (F::Split, [Text, Text]) => List,
        (F::Len, [Text | List]) => Int(Bound { size: 1e10, is_signed: false }),
        (F::IsEmpty, [Text | List]) | (F::Contains | F::StartsWith | F::EndsWith, [Text, Text]) => {
            Bool
        }
        (F::Min | F::Max, &[a @ Int(_), b @ Int(_)] | &[a @ Float(_), b @ Float(_)]) => a.or(b),
        (F::ToFloat, &[Int(bound) | Float(bound)]) => Float(bound),
        (F::ToInt, &[Int(bound) | Float(bound)]) => bound.int()?,
        (F::Abs | F::Negate, &[Int(bound)]) => {
            Bound { is_signed: function == F::Negate, ..bound }.int()?
        }
        (F::Abs | F::Negate, &[Float(bound)]) => {
            Float(Bound { is_signed: function == F::Negate, ..bound })
        }
        (F::Floor | F::Ceiling | F::Round, &[Float(bound)])
        | (F::Sqrt, &[Float(bound @ Bound { is_signed: false, .. })]) => {
            Float(Bound { size: bound.size + 1.0, ..bound })
        }
        (F::Sqrt | F::Exp | F::Ln | F::Log | F::Sin | F::Cos | F::Tan, [Float(_)]) => {
            Float(Bound::NONE)
        }
        _ => return None,
    })
}
