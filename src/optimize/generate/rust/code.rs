//! An expression of Rust, with what is known of its value.
//!
//! Whatever is not a path or a call stands in parentheses, and printing takes out the needless ones.

use crate::record::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Type {
    Bool,
    Int,
    Float,
    Text,
    Any,
}

impl Type {
    /// For a kind as [`Value::kind`] names it.
    pub fn of_kind(kind: &str) -> Self {
        match kind {
            "bool" => Self::Bool,
            "int" => Self::Int,
            "float" => Self::Float,
            "text" => Self::Text,
            _ => Self::Any,
        }
    }

    pub fn or(self, other: Self) -> Self {
        if self == other { self } else { Self::Any }
    }
}

/// How text or any value is held.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Owned,
    /// It is owned, but must stay where it is.
    Place,
    /// A `&str` or a `&Value`.
    Borrowed,
}

#[derive(Clone)]
pub(super) struct Code {
    pub text: String,
    pub ty: Type,
    pub form: Form,
}

impl Code {
    pub fn owned(ty: Type, text: impl Into<String>) -> Self {
        Self { text: text.into(), ty, form: Form::Owned }
    }

    pub fn place(ty: Type, text: impl Into<String>) -> Self {
        Self { form: Form::Place, ..Self::owned(ty, text) }
    }

    pub fn borrowed(ty: Type, text: impl Into<String>) -> Self {
        Self { form: Form::Borrowed, ..Self::owned(ty, text) }
    }

    pub fn constant(value: &Value) -> Self {
        match value {
            Value::Bool(bool) => Self::owned(Type::Bool, bool.to_string()),
            Value::Int(int) => Self::owned(Type::Int, format!("({int}_i64)")),
            Value::Float(float) if float.is_finite() => {
                Self::owned(Type::Float, format!("({float:?}_f64)"))
            }
            Value::Float(float) => {
                Self::owned(Type::Float, format!("f64::from_bits({:#x})", float.to_bits()))
            }
            Value::Text(text) => Self::borrowed(Type::Text, literal(text)),
            Value::List(items) => {
                let items = joined(items.iter().map(|item| Self::constant(item).value()));
                Self::owned(Type::Any, format!("Value::from(Vec::<Value>::from([{items}]))"))
            }
            // Scripts have no other literals.
            _ => Self::owned(Type::Any, "Value::Null"),
        }
    }

    /// As a `&str`, if it is text.
    pub fn str(&self) -> String {
        if self.form == Form::Borrowed {
            self.text.clone()
        } else {
            format!("{}.as_str()", self.text)
        }
    }

    /// As an owned value of its type.
    pub fn own(&self) -> String {
        match (self.ty, self.form) {
            (Type::Text, Form::Borrowed) => format!("Text::from({})", self.text),
            (Type::Text | Type::Any, Form::Place | Form::Borrowed) => {
                format!("{}.clone()", self.text)
            }
            _ => self.text.clone(),
        }
    }

    /// As a `Value`.
    pub fn value(&self) -> String {
        match (self.ty, self.form) {
            (Type::Any, _) => self.own(),
            (_, Form::Borrowed) => format!("Value::from({})", self.text),
            _ => format!("Value::from({})", self.own()),
        }
    }

    /// As a `&Value`.
    pub fn lent(&self) -> String {
        match (self.ty, self.form) {
            (Type::Any, Form::Borrowed) => self.text.clone(),
            (Type::Any, _) => format!("(&{})", self.text),
            _ => format!("(&{})", self.value()),
        }
    }

    /// As an owned `ty`, which is its own type or any.
    pub fn widened(&self, ty: Type) -> String {
        if ty == self.ty { self.own() } else { self.value() }
    }

    /// As a `ty`, giving up on the record if it is none.
    pub fn narrowed(self, ty: Type) -> Self {
        let lent = self.lent();
        match ty {
            _ if ty == self.ty => self,
            Type::Any => Self::owned(ty, self.value()),
            Type::Bool => Self::owned(ty, format!("ops::truth({lent})?")),
            Type::Int if self.ty == Type::Any => {
                Self::owned(ty, format!("{}.as_int()?", self.text))
            }
            Type::Int => Self::owned(ty, format!("{}.as_int()?", self.value())),
            Type::Float => Self::owned(ty, format!("ops::float({lent})?")),
            Type::Text => Self::borrowed(ty, format!("ops::text({lent})?")),
        }
    }
}

/// Text from a file reaches code only through this.
pub(super) fn literal(text: &str) -> String {
    format!("{text:?}")
}

pub(super) fn joined(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().collect::<Vec<_>>().join(", ")
}

pub(super) fn some(expression: &str) -> String {
    expression.strip_suffix('?').map_or_else(|| format!("Some({expression})"), str::to_owned)
}
