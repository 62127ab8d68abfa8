//! The subset of Rhai that runs directly on records, as plain data.
//!
//! Expressions change nothing. Whatever runs or translates a [`Program`] may
//! give up on a record, undo its writes and leave that record to Rhai, which words every error.

use std::collections::BTreeSet;

use crate::record::{Names, Text, Value};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Program {
    /// It gives null unless a [`Statement::Return`] ends it.
    pub body: Vec<Statement>,
    /// The name of each [`Key`]. A name is there once for each use.
    pub keys: Vec<Text>,
    /// The name of each local variable. Two may have the same.
    pub locals: Vec<Text>,
}

/// A field's name, as an index into [`Program::keys`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key(pub usize);

/// The variables that a script is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Root {
    Record,
    State,
}

/// A field that is written: `root.parents[0].parents[1].key`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Place {
    pub root: Root,
    pub parents: Vec<Key>,
    pub key: Key,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Statement {
    /// Sets a local variable.
    Let(usize, Expr),
    /// Sets a field. A new one goes last.
    Set(Place, Expr),
    /// Takes out a field, which must be there.
    Remove(Place),
    /// Replaces the whole record.
    Replace(Root, Expr),
    If(Expr, Vec<Statement>, Vec<Statement>),
    Return(Expr),
    Loop(Rounds, Vec<Statement>),
    Break,
    Continue,
}

/// How often a loop goes round.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Rounds {
    While(Expr),
    /// With a local variable for each item of a list.
    Items(usize, Expr),
    /// The same for each integer from the first of a list of two to the second, and whether with that.
    Range(usize, Expr, bool),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Expr {
    Constant(Value),
    Local(usize),
    Whole(Root),
    /// A field, which must be there.
    Field(Root, Key),
    /// Whether a field is there.
    Has(Root, Key),
    /// A field of a nested record.
    Member(Box<Expr>, Key),
    Arithmetic(Arithmetic, Box<[Expr; 2]>),
    Compare(Comparison, Box<[Expr; 2]>),
    Not(Box<Expr>),
    /// `&&`. It stops at the first false.
    All(Vec<Expr>),
    /// `||`. It stops at the first true.
    Any(Vec<Expr>),
    /// `??`. It stops at the first that is not null.
    Coalesce(Vec<Expr>),
    /// The condition, then the two branches.
    If(Box<[Expr; 3]>),
    Interpolate(Vec<Expr>),
    List(Vec<Expr>),
    Record(Names, Vec<Expr>),
    /// A method's receiver is the first argument.
    Call(Function, Vec<Expr>),
}

macro_rules! spelt {
    ($doc:literal, $name:ident { $($variant:ident = $spelling:literal),+ $(,)? }) => {
        #[doc = $doc]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $(#[doc = concat!("`", $spelling, "`")] $variant),+
        }

        impl $name {
            /// Each with its spelling in a script.
            pub(crate) const ALL: &[(Self, &str)] = &[$((Self::$variant, $spelling)),+];

            pub(crate) fn spelling(self) -> &'static str {
                match self {
                    $(Self::$variant => $spelling),+
                }
            }

            pub(crate) fn spelt(spelling: &str) -> Option<Self> {
                Self::ALL.iter().find(|(_, known)| *known == spelling).map(|(found, _)| *found)
            }
        }
    };
}

spelt!("An operator of scripts that gives a number, or joins text.", Arithmetic { Add = "+", Subtract = "-", Multiply = "*", Divide = "/", Remainder = "%", Power = "**" });
spelt!("An operator of scripts that compares.", Comparison { Equal = "==", Unequal = "!=", Less = "<", AtMost = "<=", Greater = ">", AtLeast = ">=" });
spelt!("A function of scripts.", Function {
    Negate = "-", Index = "[]", Get = "get", Contains = "contains", Len = "len", IsEmpty = "is_empty",
    ParseInt = "parse_int", ParseFloat = "parse_float",
    ToInt = "to_int", ToFloat = "to_float", ToString = "to_string",
    ToUpper = "to_upper", ToLower = "to_lower", Trim = "trim", Replace = "replace", Split = "split",
    StartsWith = "starts_with", EndsWith = "ends_with", SubString = "sub_string",
    Abs = "abs", Min = "min", Max = "max", Floor = "floor", Ceiling = "ceiling", Round = "round",
    Sqrt = "sqrt", Exp = "exp", Ln = "ln", Log = "log", Sin = "sin", Cos = "cos", Tan = "tan",
    ToDecimal = "to_decimal", ParseDecimal = "parse_decimal", TypeOf = "type_of",
    Join = "join", Variable = "variable",
    Matches = "matches", Captures = "captures", FindMatches = "find_matches",
    ReplaceMatches = "replace_matches", SplitAtMatches = "split_at_matches",
    ParseTime = "parse_time", ParseDate = "parse_date", FormatTime = "format_time", ToDate = "to_date",
    Year = "year", Month = "month", Day = "day", Hour = "hour", Minute = "minute", Second = "second",
    Weekday = "weekday", DayOfYear = "day_of_year", EpochSeconds = "epoch_seconds",
    EpochMillis = "epoch_millis", StartOf = "start_of", Plus = "plus", Minus = "minus",
});

impl Function {
    /// Whether it is one of those that word their own errors, and that Rhai has no form of.
    #[inline]
    pub(super) fn is_added(self) -> bool {
        self as u8 >= Self::Join as u8
    }

    pub(super) fn takes_a_pattern(self) -> bool {
        (Self::Matches as u8..=Self::SplitAtMatches as u8).contains(&(self as u8))
    }
}

/// Some of the top-level fields of `r`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct FieldSet {
    pub named: BTreeSet<Text>,
    /// It may be any other field too.
    pub is_open: bool,
}

#[cfg_attr(not(feature = "optimize"), allow(dead_code))]
impl FieldSet {
    pub fn all() -> Self {
        Self { named: BTreeSet::new(), is_open: true }
    }

    pub fn is_empty(&self) -> bool {
        !self.is_open && self.named.is_empty()
    }

    pub fn add(&mut self, other: &Self) {
        self.named.extend(other.named.iter().cloned());
        self.is_open |= other.is_open;
    }

    /// Whether a field may be in both.
    pub fn meets(&self, other: &Self) -> bool {
        !(self.is_empty() || other.is_empty())
            && (self.is_open || other.is_open || !self.named.is_disjoint(&other.named))
    }
}

/// What a program may do to `r`, on any of its branches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Access {
    /// The fields on whose value or presence it depends.
    pub reads: FieldSet,
    /// The fields that it sets or removes.
    pub writes: FieldSet,
}

#[cfg_attr(not(feature = "optimize"), allow(dead_code))]
impl Program {
    /// Every statement, at any depth, in no order.
    pub fn statements(&self) -> Vec<&Statement> {
        let (mut all, mut due) = (Vec::new(), Vec::from_iter(&self.body));
        while let Some(statement) = due.pop() {
            match statement {
                Statement::If(_, then, otherwise) => due.extend(then.iter().chain(otherwise)),
                Statement::Loop(_, body) => due.extend(body),
                _ => {}
            }
            all.push(statement);
        }
        all
    }

    pub fn has_loops(&self) -> bool {
        self.statements().iter().any(|it| matches!(it, Statement::Loop(..)))
    }

    /// How many statements and expressions it has.
    pub fn size(&self) -> usize {
        fn of(expr: &Expr) -> usize {
            1 + expr.operands().iter().map(of).sum::<usize>()
        }
        self.keys.len()
            + self.statements().iter().map(|it| 1 + it.operand().map_or(0, of)).sum::<usize>()
    }

    pub fn access(&self) -> Access {
        let mut access = Access::default();
        for statement in self.statements() {
            match statement {
                Statement::Set(place, _) => {
                    self.note_place(place, !place.parents.is_empty(), &mut access);
                }
                Statement::Remove(place) => self.note_place(place, true, &mut access),
                Statement::Replace(root, _) => access.writes.is_open |= *root == Root::Record,
                _ => {}
            }
            statement.operand().inspect(|operand| self.note_reads(operand, &mut access.reads));
        }
        access
    }

    fn note_place(&self, place: &Place, must_exist: bool, access: &mut Access) {
        if place.root == Root::Record {
            let name = &self.keys[place.parents.first().unwrap_or(&place.key).0];
            access.writes.named.insert(name.clone());
            access.reads.named.extend(must_exist.then(|| name.clone()));
        }
    }

    /// Adds the fields of the record that `expr` reads.
    pub fn note_reads(&self, expr: &Expr, reads: &mut FieldSet) {
        match expr {
            Expr::Whole(Root::Record) => reads.is_open = true,
            Expr::Field(Root::Record, key) | Expr::Has(Root::Record, key) => {
                reads.named.insert(self.keys[key.0].clone());
            }
            _ => expr.operands().iter().for_each(|operand| self.note_reads(operand, reads)),
        }
    }
}

#[cfg_attr(not(feature = "optimize"), allow(dead_code))]
impl Statement {
    /// The expression directly inside it.
    pub fn operand(&self) -> Option<&Expr> {
        match self {
            Self::Let(_, one) | Self::Set(_, one) | Self::Replace(_, one) => Some(one),
            Self::If(one, ..) | Self::Return(one) => Some(one),
            Self::Loop(
                Rounds::While(one) | Rounds::Items(_, one) | Rounds::Range(_, one, _),
                _,
            ) => Some(one),
            Self::Remove(_) | Self::Break | Self::Continue => None,
        }
    }
}

impl Expr {
    /// The expressions directly inside it.
    pub fn operands(&self) -> &[Self] {
        match self {
            Self::Constant(_) | Self::Local(_) | Self::Whole(_) => &[],
            Self::Field(..) | Self::Has(..) => &[],
            Self::Member(one, _) | Self::Not(one) => std::slice::from_ref(one),
            Self::Arithmetic(_, two) | Self::Compare(_, two) => &two[..],
            Self::If(three) => &three[..],
            Self::All(many) | Self::Any(many) | Self::Coalesce(many) => many,
            Self::Interpolate(many) | Self::List(many) => many,
            Self::Record(_, many) | Self::Call(_, many) => many,
        }
    }
}

/// Gives a shared variable by its name, or what that has for a key.
pub(crate) type Variables =
    std::sync::Arc<dyn Fn(&[&Value]) -> Result<Value, String> + Send + Sync>;
