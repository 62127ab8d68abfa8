//! Operators and functions as Rust: plain where the types are known, and else through `ops`.

use super::code::{Code, Type, joined};
use crate::record::Value;
use crate::script::ir::{Arithmetic, Comparison, Expr, Function};

/// An operand, as the script and as Rust have it.
pub(super) type Operand<'a> = (&'a Expr, Code);

fn as_float((expr, code): &Operand<'_>) -> Option<String> {
    match (expr, code.ty) {
        (Expr::Constant(Value::Int(int)), _) => Some(Code::constant(&(*int as f64).into()).text),
        (_, Type::Int) => Some(format!("({} as f64)", code.text)),
        (_, Type::Float) => Some(code.text.clone()),
        _ => None,
    }
}

pub(super) fn arithmetic(operator: Arithmetic, a: &Operand<'_>, b: &Operand<'_>) -> Code {
    use Arithmetic::{Add, Divide, Multiply, Power, Remainder, Subtract};
    let (left, right) = (&a.1, &b.1);
    if (left.ty, right.ty) == (Type::Int, Type::Int) {
        let (method, right) = match operator {
            Add => ("add", right.text.clone()),
            Subtract => ("sub", right.text.clone()),
            Multiply => ("mul", right.text.clone()),
            Divide => ("div", right.text.clone()),
            Remainder => ("rem", right.text.clone()),
            Power => ("pow", format!("u32::try_from({}).ok()?", right.text)),
        };
        return Code::owned(Type::Int, format!("{}.checked_{method}({right})?", left.text));
    }
    if let (Some(x), Some(y)) = (as_float(a), as_float(b)) {
        let sign = operator.spelling();
        let may_be_zero = !matches!(b.0, Expr::Constant(number) if number.as_float() != Some(0.0));
        let text = match operator {
            Power => format!("{x}.powf({y})"),
            Divide | Remainder if may_be_zero => format!("({x} {sign} ops::divisor({y})?)"),
            _ => format!("({x} {sign} {y})"),
        };
        return Code::owned(Type::Float, text);
    }
    if (operator, left.ty, right.ty) == (Add, Type::Text, Type::Text) {
        return join([left, right]);
    }
    let text = format!("Arithmetic::{operator:?}.apply({}, {})?", left.lent(), right.lent());
    Code::owned(Type::Any, text)
}

pub(super) fn join<'a>(parts: impl IntoIterator<Item = &'a Code>) -> Code {
    Code::owned(Type::Text, format!("ops::join(&[{}])?", joined(parts.into_iter().map(Code::lent))))
}

pub(super) fn compare(how: Comparison, a: &Operand<'_>, b: &Operand<'_>) -> Code {
    let is_exact = |(expr, code): &Operand<'_>| match expr {
        Expr::Constant(Value::Int(int)) => int.unsigned_abs() < 1 << 53,
        _ => code.ty == Type::Float,
    };
    let is_equality = matches!(how, Comparison::Equal | Comparison::Unequal);
    let sides = match (a.1.ty, b.1.ty) {
        (Type::Int, Type::Int) => Some((a.1.text.clone(), b.1.text.clone())),
        (Type::Bool, Type::Bool) if is_equality => Some((a.1.text.clone(), b.1.text.clone())),
        (Type::Text, Type::Text) => Some((a.1.str(), b.1.str())),
        _ => as_float(a).zip(as_float(b)).filter(|_| is_exact(a) && is_exact(b)),
    };
    let text = match sides {
        Some((x, y)) => format!("({x} {} {y})", how.spelling()),
        None => format!("Comparison::{how:?}.holds({}, {})?", a.1.lent(), b.1.lent()),
    };
    Code::owned(Type::Bool, text)
}

pub(super) fn call(function: Function, arguments: &[Operand<'_>]) -> Code {
    use Function as F;
    plain_call(function, arguments).unwrap_or_else(|| {
        let arguments = joined(arguments.iter().map(|(_, code)| code.lent()));
        let result =
            Code::owned(Type::Any, format!("Function::{function:?}.call(&[{arguments}])?"));
        result.narrowed(match function {
            F::Contains | F::IsEmpty | F::StartsWith | F::EndsWith => Type::Bool,
            F::Len | F::ParseInt | F::ToInt => Type::Int,
            F::ParseFloat | F::ToFloat | F::Sqrt => Type::Float,
            F::Exp | F::Ln | F::Log | F::Sin | F::Cos | F::Tan => Type::Float,
            F::ToString
            | F::ToUpper
            | F::ToLower
            | F::Trim
            | F::Replace
            | F::SubString
            | F::TypeOf => Type::Text,
            _ => Type::Any,
        })
    })
}

fn plain_call(function: Function, arguments: &[Operand<'_>]) -> Option<Code> {
    use Function as F;
    use Type::{Bool, Float, Int, Text};
    let ((first, code), rest) = arguments.split_first()?;
    let (x, text) = (&code.text, code.str());
    let rest: Vec<_> = rest.iter().map(|(_, code)| code).collect();
    let (ty, result) = match (function, code.ty, &rest[..]) {
        (F::ToInt, Int, []) | (F::ToFloat, Float, []) => return Some(code.clone()),
        (F::Negate, Int, []) => (Int, format!("{x}.checked_neg()?")),
        (F::Abs, Int, []) => (Int, format!("{x}.checked_abs()?")),
        (F::ToFloat, Int, []) => (Float, format!("({x} as f64)")),
        (F::Min, Int, [y]) if y.ty == Int => (Int, format!("{x}.min({})", y.text)),
        (F::Max, Int, [y]) if y.ty == Int => (Int, format!("{x}.max({})", y.text)),
        (F::Negate, Float, []) => (Float, format!("(-{x})")),
        (F::ToInt, Float, []) => (Int, format!("ops::truncate({x})?")),
        (F::Ceiling, Float, []) => (Float, format!("{x}.ceil()")),
        (F::Log, Float, []) => (Float, format!("{x}.log10()")),
        (
            F::Abs | F::Floor | F::Round | F::Sqrt | F::Exp | F::Ln | F::Sin | F::Cos | F::Tan,
            Float,
            [],
        ) => (Float, format!("{x}.{}()", function.spelling())),
        (F::Len, Text, []) => (Int, format!("({x}.chars().count() as i64)")),
        (F::IsEmpty, Text, []) => (Bool, format!("{x}.is_empty()")),
        (F::ParseInt, Text, []) => (Int, format!("{x}.trim().parse::<i64>().ok()?")),
        (F::ToUpper, Text, []) => (Text, format!("Text::from({x}.to_uppercase())")),
        (F::ToLower, Text, []) => (Text, format!("Text::from({x}.to_lowercase())")),
        (F::Trim, Text, []) => return Some(Code::borrowed(Text, format!("{text}.trim()"))),
        (F::Contains | F::StartsWith | F::EndsWith, Text, [part]) if part.ty == Text => {
            (Bool, format!("{x}.{}({})", function.spelling(), part.str()))
        }
        (F::Contains, _, [sought]) if matches!(sought.ty, Int | Text) => {
            let Expr::Constant(Value::List(items)) = first else { return None };
            let items: Vec<_> = items.iter().map(Code::constant).collect();
            if items.is_empty() || items.iter().any(|item| item.ty != sought.ty) {
                return None;
            }
            let sought = if sought.ty == Text { sought.str() } else { sought.text.clone() };
            (Bool, format!("[{}].contains(&{sought})", joined(items.into_iter().map(|it| it.text))))
        }
        _ => return None,
    };
    Some(Code::owned(ty, result))
}
