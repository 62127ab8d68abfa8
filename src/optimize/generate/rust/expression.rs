//! A script's expressions as Rust.

use super::code::{Code, Form, Type, joined, literal};
use super::function::{Entity, Scope, Writer};
use super::operators::{self, Operand};
use crate::record::Value;
use crate::script::ir::{Expr, Root};

impl Writer<'_> {
    pub fn test(&mut self, expr: &Expr, scope: &Scope) -> Option<String> {
        Some(self.expr(expr, scope)?.narrowed(Type::Bool).text)
    }

    fn operands<'e>(&mut self, exprs: &'e [Expr], scope: &Scope) -> Option<Vec<Operand<'e>>> {
        exprs.iter().map(|expr| Some((expr, self.expr(expr, scope)?))).collect()
    }

    fn values(&mut self, exprs: &[Expr], scope: &Scope) -> Option<String> {
        Some(joined(self.operands(exprs, scope)?.iter().map(|(_, code)| code.value())))
    }

    pub fn expr(&mut self, expr: &Expr, scope: &Scope) -> Option<Code> {
        Some(match expr {
            Expr::Constant(list @ Value::List(_)) => {
                let list = Code::constant(list).text;
                let block =
                    format!("static LIST: LazyLock<Value> = LazyLock::new(|| {list}); &*LIST");
                Code::borrowed(Type::Any, format!("({{ {block} }})"))
            }
            Expr::Constant(value) => Code::constant(value),
            Expr::Local(local) => scope.get(&Entity::Local(*local))?.read(),
            Expr::Whole(Root::Record) => Code::owned(Type::Any, "Value::from(r.record().clone())"),
            Expr::Whole(Root::State) => Code::owned(Type::Any, "Value::from(r.state()?.clone())"),
            Expr::Field(root, key) => {
                let guess = scope.get(&self.field(*key)).filter(|_| *root == Root::Record);
                let value =
                    Code::borrowed(Type::Any, format!("r.get({})?", self.name(*root, *key)));
                value.narrowed(guess.map_or(Type::Any, |guess| guess.ty))
            }
            Expr::Has(root, key) => {
                Code::owned(Type::Bool, format!("r.get({}).is_some()", self.name(*root, *key)))
            }
            Expr::Member(parent, key) => {
                let parent = self.expr(parent, scope)?.narrowed(Type::Any);
                let name = literal(&self.program.keys[key.0]);
                Code::borrowed(Type::Any, format!("{}.as_record()?.get({name})?", parent.text))
            }
            Expr::Arithmetic(operator, sides) => {
                let sides = self.operands(&sides[..], scope)?;
                operators::arithmetic(*operator, &sides[0], &sides[1])
            }
            Expr::Compare(how, sides) => {
                let sides = self.operands(&sides[..], scope)?;
                operators::compare(*how, &sides[0], &sides[1])
            }
            Expr::Not(operand) => {
                Code::owned(Type::Bool, format!("(!{})", self.test(operand, scope)?))
            }
            Expr::All(operands) | Expr::Any(operands) => {
                let tests = operands.iter().map(|operand| self.test(operand, scope));
                let tests: Vec<_> = tests.collect::<Option<_>>()?;
                let joint = if matches!(expr, Expr::All(_)) { " && " } else { " || " };
                Code::owned(Type::Bool, format!("({})", tests.join(joint)))
            }
            Expr::Coalesce(operands) => {
                let codes = self.operands(operands, scope)?.into_iter().map(|(_, code)| code);
                codes.rev().reduce(|other, first| match first.ty {
                    Type::Any => {
                        let arms = format!("Value::Null => {}, given => given", other.value());
                        Code::owned(Type::Any, format!("(match {} {{ {arms} }})", first.own()))
                    }
                    _ => first,
                })?
            }
            Expr::If(parts) => {
                let [condition, then, otherwise] = &**parts;
                let condition = self.test(condition, scope)?;
                choice(&condition, &self.expr(then, scope)?, &self.expr(otherwise, scope)?)
            }
            Expr::Interpolate(parts) => {
                let is_empty = |expr: &Expr| *expr == Expr::Constant("".into());
                let parts = self.operands(parts, scope)?;
                operators::join(
                    parts.iter().filter(|(expr, _)| !is_empty(expr)).map(|(_, code)| code),
                )
            }
            Expr::List(items) => {
                Code::owned(Type::Any, format!("ops::list([{}])?", self.values(items, scope)?))
            }
            Expr::Record(names, values) => {
                let (count, values) = (names.len(), self.values(values, scope)?);
                let names = joined(names.iter().map(|name| literal(name)));
                let typed = if count == 0 { " as [&str; 0]" } else { "" };
                let names =
                    format!("LazyLock::new(|| Names::new([{names}]{typed}).unwrap_or_default())");
                let names = format!("{{ static NAMES: LazyLock<Names> = {names}; &NAMES }}");
                Code::owned(Type::Any, format!("ops::record({names}, [{values}])?"))
            }
            Expr::Call(function, arguments) => {
                operators::call(*function, &self.operands(arguments, scope)?)
            }
        })
    }
}

fn choice(condition: &str, then: &Code, otherwise: &Code) -> Code {
    let ty = then.ty.or(otherwise.ty);
    let (then, otherwise) = (then.widened(ty), otherwise.widened(ty));
    let otherwise = match otherwise.strip_prefix("(if ").and_then(|rest| rest.strip_suffix("})")) {
        Some(chain) if syn::parse_str::<syn::ExprIf>(&format!("if {chain}}}")).is_ok() => {
            format!("if {chain}}}")
        }
        _ => format!("{{ {otherwise} }}"),
    };
    Code { text: format!("(if {condition} {{ {then} }} else {otherwise})"), ty, form: Form::Owned }
}
