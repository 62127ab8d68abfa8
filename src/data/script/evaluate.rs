//! Works out expressions, borrowing from the record where it can. `None` leaves the record to Rhai.

use std::borrow::Cow;

use compact_str::CompactString;

use super::comparing::compare;
use super::convert::is_modest;
use super::ir::{Expr, Root};
use super::operations::{append, arithmetic, call};
use crate::record::{Field, Record, Text, Value};

pub(super) struct Evaluator<'a, 'f> {
    pub record: &'a Record,
    pub state: Option<&'a Record>,
    pub locals: &'a [Value],
    /// One for each key of the program.
    pub fields: &'f mut [Field],
}

impl<'a> Evaluator<'a, '_> {
    #[inline]
    fn root(&self, root: Root) -> Option<&'a Record> {
        if root == Root::Record { Some(self.record) } else { self.state }
    }

    /// The value of an expression that needs no working out.
    #[inline(always)]
    fn leaf(&mut self, expr: &'a Expr) -> Option<&'a Value> {
        match expr {
            Expr::Field(root, key) => {
                let record = self.root(*root)?;
                self.fields[key.0].get(record)
            }
            Expr::Constant(value) => Some(value),
            Expr::Local(local) => self.locals.get(*local),
            _ => None,
        }
    }

    pub fn test(&mut self, expr: &'a Expr) -> Option<bool> {
        match expr {
            Expr::Compare(how, operands) => {
                let [a, b] = &**operands;
                if let (Some(a), Some(b)) = (self.leaf(a), self.leaf(b)) {
                    return compare(*how, a, b);
                }
                compare(*how, &*self.value(a)?, &*self.value(b)?)
            }
            Expr::Has(root, key) => {
                let record = self.root(*root)?;
                Some(self.fields[key.0].position(record).is_some())
            }
            Expr::Not(operand) => self.test(operand).map(|holds| !holds),
            Expr::All(operands) => self.has_one(operands, false).map(|found| !found),
            Expr::Any(operands) => self.has_one(operands, true),
            _ => {
                if let Value::Bool(holds) = *self.value(expr)? {
                    Some(holds)
                } else {
                    None
                }
            }
        }
    }

    fn has_one(&mut self, operands: &'a [Expr], sought: bool) -> Option<bool> {
        for operand in operands {
            if self.test(operand)? == sought {
                return Some(true);
            }
        }
        Some(false)
    }

    #[inline]
    pub fn value(&mut self, expr: &'a Expr) -> Option<Cow<'a, Value>> {
        match self.leaf(expr) {
            Some(value) => Some(Cow::Borrowed(value)),
            None => self.work_out(expr),
        }
    }

    fn work_out(&mut self, expr: &'a Expr) -> Option<Cow<'a, Value>> {
        Some(Cow::Owned(match expr {
            Expr::Field(..) | Expr::Constant(_) | Expr::Local(_) => return None,
            Expr::Compare(..) | Expr::Has(..) | Expr::Not(_) | Expr::All(_) | Expr::Any(_) => {
                self.test(expr)?.into()
            }
            Expr::Whole(root) => self.root(*root)?.clone().into(),
            Expr::Member(parent, key) => match self.value(parent)? {
                Cow::Borrowed(parent) => {
                    return self.fields[key.0].get(parent.as_record()?).map(Cow::Borrowed);
                }
                Cow::Owned(parent) => self.fields[key.0].get(parent.as_record()?)?.clone(),
            },
            Expr::Arithmetic(operator, operands) => {
                let [a, b] = &**operands;
                match (self.leaf(a), self.leaf(b)) {
                    (Some(a), Some(b)) => arithmetic(*operator, a, b)?,
                    _ => arithmetic(*operator, &*self.value(a)?, &*self.value(b)?)?,
                }
            }
            Expr::Coalesce(operands) => {
                let mut values = operands.iter().map(|operand| self.value(operand));
                let first = values.find(|value| !matches!(value.as_deref(), Some(Value::Null)));
                return first.unwrap_or(Some(Cow::Owned(Value::Null)));
            }
            Expr::If(parts) => {
                let [condition, then, otherwise] = &**parts;
                let branch = if self.test(condition)? { then } else { otherwise };
                return self.value(branch);
            }
            Expr::Interpolate(parts) => {
                let mut text = CompactString::default();
                parts.iter().try_for_each(|part| append(&mut text, &*self.value(part)?))?;
                Text(text).into()
            }
            Expr::List(items) => Some(self.values(items)?.into()).filter(is_modest)?,
            Expr::Record(names, values) => {
                Some(names.record(self.values(values)?).into()).filter(is_modest)?
            }
            Expr::Call(function, arguments) => match &arguments[..] {
                [a] => call(*function, &[&*self.value(a)?])?,
                [a, b] => call(*function, &[&*self.value(a)?, &*self.value(b)?])?,
                [a, b, c] => {
                    call(*function, &[&*self.value(a)?, &*self.value(b)?, &*self.value(c)?])?
                }
                _ => return None,
            },
        }))
    }

    fn values(&mut self, exprs: &'a [Expr]) -> Option<Vec<Value>> {
        exprs.iter().map(|expr| self.value(expr).map(Cow::into_owned)).collect()
    }
}
