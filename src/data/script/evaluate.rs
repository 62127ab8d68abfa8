//! Works out expressions, borrowing from the record where it can. `None` leaves the record to Rhai.

use compact_str::CompactString;

use super::Variables;
use super::comparing::compare;
use super::convert::is_modest;
use super::ir::{Arithmetic, Expr, Function, Key, Root};
use super::operations::{append, arithmetic, call, on_ints};
use crate::record::{Field, Record, Text, Value};

/// Binds each name to the value of an expression, which is not moved from where it is made.
macro_rules! operands {
    ($evaluator:ident: $($name:ident = $expr:expr),+) => {$(
        let worked_out;
        let $name = match $evaluator.borrow($expr) {
            Some(value) => value,
            None => {
                worked_out = $evaluator.work_out($expr);
                worked_out.as_ref()?
            }
        };
    )+};
}

pub(super) struct Evaluator<'a, 'f> {
    pub record: &'a Record,
    pub state: Option<&'a Record>,
    pub locals: &'a [Value],
    /// One for each key of the program.
    pub fields: &'f mut [Field],
    pub variables: &'a Option<Variables>,
}

impl<'a> Evaluator<'a, '_> {
    #[inline]
    fn root(&self, root: Root) -> Option<&'a Record> {
        if root == Root::Record { Some(self.record) } else { self.state }
    }

    /// The value of an expression that needs no working out.
    #[inline(always)]
    fn borrow(&mut self, expr: &'a Expr) -> Option<&'a Value> {
        match expr {
            Expr::Field(root, key) => {
                let record = self.root(*root)?;
                self.fields[key.0].get(record)
            }
            Expr::Constant(value) => Some(value),
            Expr::Local(local) => self.locals.get(*local),
            Expr::Member(parent, key) => self.borrow_member(parent, *key),
            _ => None,
        }
    }

    fn borrow_member(&mut self, parent: &'a Expr, key: Key) -> Option<&'a Value> {
        let parent = self.borrow(parent)?.as_record()?;
        self.fields[key.0].get(parent)
    }

    /// A short cut for arithmetic on integers alone.
    #[inline]
    pub fn int(&mut self, expr: &'a Expr) -> Option<i64> {
        match expr {
            Expr::Arithmetic(operator, sides) => self.int_of(*operator, sides),
            _ => self.borrow(expr)?.as_int(),
        }
    }

    fn int_of(&mut self, operator: Arithmetic, [a, b]: &'a [Expr; 2]) -> Option<i64> {
        on_ints(operator, self.int(a)?, self.int(b)?)
    }

    #[inline(always)]
    pub fn test(&mut self, expr: &'a Expr) -> Option<bool> {
        if let Expr::Compare(how, sides) = expr
            && let (Some(a), Some(b)) = (self.borrow(&sides[0]), self.borrow(&sides[1]))
        {
            return compare(*how, a, b);
        }
        self.test_further(expr)
    }

    fn test_further(&mut self, expr: &'a Expr) -> Option<bool> {
        match expr {
            Expr::Compare(how, sides) => {
                operands!(self: a = &sides[0], b = &sides[1]);
                compare(*how, a, b)
            }
            Expr::Has(root, key) => {
                let record = self.root(*root)?;
                Some(self.fields[key.0].position(record).is_some())
            }
            Expr::Not(operand) => self.test(operand).map(|holds| !holds),
            Expr::All(operands) => self.has_one(operands, false).map(|found| !found),
            Expr::Any(operands) => self.has_one(operands, true),
            _ => {
                operands!(self: value = expr);
                if let Value::Bool(holds) = value { Some(*holds) } else { None }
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

    pub fn work_out(&mut self, expr: &'a Expr) -> Option<Value> {
        match expr {
            Expr::Field(..) | Expr::Constant(_) | Expr::Local(_) => self.borrow(expr).cloned(),
            Expr::Compare(..) | Expr::Has(..) | Expr::Not(_) | Expr::All(_) | Expr::Any(_) => {
                self.test_further(expr).map(Value::Bool)
            }
            Expr::Arithmetic(operator, sides) => {
                operands!(self: a = &sides[0], b = &sides[1]);
                arithmetic(*operator, a, b)
            }
            Expr::If(parts) => {
                let [condition, then, otherwise] = &**parts;
                let branch = if self.test_further(condition)? { then } else { otherwise };
                self.work_out(branch)
            }
            Expr::Call(function, arguments) if *function != Function::Variable => {
                operands!(self: a = arguments.first()?);
                match &arguments[1..] {
                    [] => call(*function, &[a]),
                    [b] => {
                        operands!(self: b = b);
                        call(*function, &[a, b])
                    }
                    [b, c] => {
                        operands!(self: b = b, c = c);
                        call(*function, &[a, b, c])
                    }
                    _ => None,
                }
            }
            _ => self.work_out_rarer(expr),
        }
    }

    #[inline(never)]
    fn work_out_rarer(&mut self, expr: &'a Expr) -> Option<Value> {
        match expr {
            Expr::Whole(root) => Some(self.root(*root)?.clone().into()),
            Expr::Member(parent, key) => {
                operands!(self: parent = parent);
                self.fields[key.0].get(parent.as_record()?).cloned()
            }
            Expr::Coalesce(operands) => {
                let mut values = operands.iter().map(|operand| self.work_out(operand));
                values
                    .find(|value| !matches!(value, Some(Value::Null)))
                    .unwrap_or(Some(Value::Null))
            }
            Expr::Interpolate(parts) => {
                let mut text = CompactString::default();
                for part in parts {
                    operands!(self: part = part);
                    append(&mut text, part)?;
                }
                Some(Text(text).into())
            }
            Expr::Call(_, arguments) => {
                let arguments = self.values(arguments)?;
                self.variables.as_ref()?(&Vec::from_iter(&arguments)).ok().filter(is_modest)
            }
            Expr::List(items) => Some(self.values(items)?.into()).filter(is_modest),
            Expr::Record(names, values) => {
                Some(names.record(self.values(values)?).into()).filter(is_modest)
            }
            _ => None,
        }
    }

    fn values(&mut self, exprs: &'a [Expr]) -> Option<Vec<Value>> {
        exprs.iter().map(|expr| self.work_out(expr)).collect()
    }
}
