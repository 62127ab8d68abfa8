//! Rhai itself: shut in, limited, and made strict where it would be silently wrong.

use std::time::Duration;

use rhai::packages::{
    BasicArrayPackage, BasicBlobPackage, BasicMapPackage, BasicMathPackage, BitFieldPackage,
    CorePackage, LogicPackage, MoreStringPackage, Package,
};
use rhai::{
    AST, ASTNode, Array, Blob, Dynamic, Engine, Expr, FnPtr, ImmutableString, Map, Position, Scope,
    Stmt,
};

use super::convert::{self, Converter, Meter, Outcome};
use super::ir::{Arithmetic, Comparison};
use super::record_type::{self, ScriptRecord};
use super::{Kind, ScriptError, check, operations, time_limit};
use crate::record::{Record, Value};

pub(super) const MAX_STEPS: u64 = 1_000_000;
pub(super) const MAX_VARIABLES: usize = 256;
const MAX_TEXT: usize = 16 << 20;
/// The bytes that one variable holds.
const MAX_HELD: usize = 64 << 20;
/// Rhai counts lines and columns in 16 bits.
const MAX_SOURCE: usize = 65_000;

pub(super) struct Interpreter {
    engine: Engine,
    pub ast: AST,
    pub kind: Kind,
    pub converter: Converter,
    /// Where the last statement starts, which is the place of an error in the result.
    end: Position,
    pub max_time: Duration,
}

impl Interpreter {
    pub fn compile(source: &str, kind: Kind) -> Result<Self, ScriptError> {
        if source.len() > MAX_SOURCE {
            let why = format!("the script is longer than {MAX_SOURCE} bytes");
            return Err(ScriptError::new(why, Position::START));
        }
        let (mut engine, mut scope) = (limited_engine(), Scope::new());
        scope.push("r", ());
        if kind == Kind::Stateful {
            scope.push("state", ());
        }
        let mut ast = engine.compile_with_scope(&scope, source).map_err(ScriptError::of_parsing)?;
        check::check(&ast, kind)?;
        let end = ast.statements().last().map_or(Position::START, Stmt::position);
        if kind.may_write() {
            // Only `return` gives a result: a last `r.remove("flag")` must not drop the record.
            ast.combine(engine.compile("()").map_err(ScriptError::of_parsing)?);
        }
        let mut literals = Vec::new();
        check::visit(&ast, |node| {
            if let ASTNode::Expr(Expr::Map(map, _)) = node {
                literals.push(map.0.iter().map(|(key, _)| key.name.as_str().into()).collect());
            }
            None
        })?;
        let converter = Converter::new(literals);
        record_type::register(&mut engine, &converter);
        register_comparisons(&mut engine, &converter);
        register_divisions(&mut engine);
        refuse_sums_of_text::<i64>(&mut engine);
        refuse_sums_of_text::<f64>(&mut engine);
        register_functions(&mut engine);
        Ok(Self { engine, ast, kind, converter, end, max_time: time_limit::MAX_TIME })
    }

    /// Works on copies, which take the place of the record and the state if all goes well.
    #[inline(never)]
    pub fn run(
        &self,
        record: &mut Record,
        state: Option<&mut Record>,
    ) -> Result<Value, ScriptError> {
        self.try_run(record, state).map_err(|error| ScriptError::of_running(*error, self.end))
    }

    fn try_run(&self, record: &mut Record, state: Option<&mut Record>) -> Outcome<Value> {
        let (mut scope, meter) = (Scope::new(), Meter::default());
        scope.push("r", ScriptRecord::new(record.clone(), &meter));
        if let Some(state) = &state {
            scope.push("state", ScriptRecord::new((**state).clone(), &meter));
        }
        let evaluate = || self.engine.eval_ast_with_scope(&mut scope, &self.ast);
        let result = time_limit::within(self.max_time, evaluate).ok_or_else(|| {
            let why = format!("the script took more than {:?} for one record", self.max_time);
            convert::past_limit(why)
        })?;
        let result = self.converter.import(&result?)?;
        self.kind.accept(&result).map_err(|wanted| {
            format!("the script must give {wanted}, but it gave {}", describe(&result))
        })?;
        // By position, since a `let r` of the script's own may hide the first.
        let mut variables = scope.into_iter();
        let mut next_record = || -> Outcome<Record> {
            let (name, value, _) = variables.next().unwrap_or_default();
            match self.converter.import(&value)? {
                Value::Record(record) => Ok(*record),
                other => {
                    Err(format!("`{name}` must stay a record, not {}", describe(&other)).into())
                }
            }
        };
        let changed = next_record()?;
        if let Some(state) = state {
            *state = next_record()?;
        }
        if changed != *record {
            if !self.kind.may_write() {
                return Err("this script cannot change `r`".into());
            }
            *record = changed;
        } else if self.kind.may_write() {
            // Equal records may still differ in the sign of a zero. The old names are shared.
            *record = record.names().record(changed.into_parts().1);
        }
        Ok(result)
    }
}

/// The kind, and the start of the value.
fn describe(value: &Value) -> String {
    const SHOWN: usize = 40;
    let shown = value.abridged(SHOWN);
    if *value == Value::Null { shown } else { format!("{} {shown}", value.kind()) }
}

/// A raw engine has no modules to import and nowhere to print. It is given no clock either.
fn limited_engine() -> Engine {
    let mut engine = Engine::new_raw();
    CorePackage::new().register_into_engine(&mut engine);
    BitFieldPackage::new().register_into_engine(&mut engine);
    LogicPackage::new().register_into_engine(&mut engine);
    BasicMathPackage::new().register_into_engine(&mut engine);
    BasicArrayPackage::new().register_into_engine(&mut engine);
    BasicBlobPackage::new().register_into_engine(&mut engine);
    BasicMapPackage::new().register_into_engine(&mut engine);
    MoreStringPackage::new().register_into_engine(&mut engine);
    engine
        .set_optimization_level(rhai::OptimizationLevel::None)
        .set_strict_variables(true)
        .set_fail_on_invalid_map_property(true)
        // Otherwise Rhai's own operators come before ours.
        .set_fast_operators(false)
        .set_max_operations(MAX_STEPS)
        .set_max_call_levels(16)
        .set_max_expr_depths(64, 32)
        .set_max_variables(MAX_VARIABLES)
        .set_max_modules(0)
        .set_max_string_size(MAX_TEXT)
        .set_max_array_size(1 << 20)
        .set_max_map_size(1 << 17)
        .on_progress(|_| time_limit::has_expired().then_some(Dynamic::UNIT))
        .on_print(|text| tracing::info!(target: "teejoin::script", "{text}"))
        .on_debug(|text, _, _| tracing::debug!(target: "teejoin::script", "{text}"));
    #[allow(deprecated, reason = "it only marks the hook as unstable, and Rhai is pinned")]
    engine.on_var(|name, _, mut cx| {
        // A captured variable is locked during a call on it, which `r.xs.map(|x| x + r.n)` would hit.
        if let ("r" | "state", Some(value)) = (name, cx.scope_mut().get_mut(name))
            && value.is_shared()
        {
            *value = value.flatten_clone();
        }
        // Rhai copies and drops values by recursion, sets no limit on their depth, and does not
        // count what closures hold.
        match cx.scope().get(name) {
            Some(value) if is_too_large(value, convert::MAX_DEPTH, &mut { MAX_HELD }) => {
                Err(convert::too_large())
            }
            _ => Ok(None),
        }
    });
    engine
}

fn is_too_large(value: &Dynamic, depth: usize, room: &mut usize) -> bool {
    let text = value.read_lock::<ImmutableString>().map_or(0, |text| text.len());
    let bytes = value.read_lock::<Blob>().map_or(0, |bytes| bytes.len());
    let Some(left) = room.checked_sub(size_of::<Dynamic>() + text + bytes) else { return true };
    *room = left;
    let is_over = |inner: &Dynamic| depth == 0 || is_too_large(inner, depth - 1, room);
    if value.is_array() {
        value.read_lock::<Array>().is_some_and(|list| list.iter().any(is_over))
    } else if value.is_map() {
        value.read_lock::<Map>().is_some_and(|map| map.values().any(is_over))
    } else {
        value.read_lock::<FnPtr>().is_some_and(|closure| closure.curry().iter().any(is_over))
    }
}

/// Rhai's own give false for kinds that do not match.
fn register_comparisons(engine: &mut Engine, converter: &Converter) {
    for &(how, spelling) in Comparison::ALL {
        let converter = converter.clone();
        let compare = move |a: Dynamic, b: Dynamic| -> Outcome<bool> {
            let (a, b) = (converter.import(&a)?, converter.import(&b)?);
            operations::compare(how, &a, &b).ok_or_else(|| {
                let advice = match [&a, &b].map(Value::kind) {
                    ["text", "int" | "float"] | ["int" | "float", "text"] => {
                        "; convert the text with parse_int or parse_float, or give its column a type"
                    }
                    ["null", _] | [_, "null"] => "; give null a default with `??`",
                    _ => "",
                };
                format!("cannot compare {} {spelling} {}{advice}", describe(&a), describe(&b)).into()
            })
        };
        // Each of Rhai's overloads would come before the general one.
        let (lists, maps) = (compare.clone(), compare.clone());
        engine
            .register_fn(spelling, move |a: Array, b: Array| lists(a.into(), b.into()))
            .register_fn(spelling, move |a: Map, b: Map| maps(a.into(), b.into()))
            .register_fn(spelling, compare);
    }
}

/// Rhai's own divide a float by zero without a word.
fn register_divisions(engine: &mut Engine) {
    for (operator, plain, assigning) in
        [(Arithmetic::Divide, "/", "/="), (Arithmetic::Remainder, "%", "%=")]
    {
        let divide = move |a: f64, b: f64| -> Outcome<f64> {
            Ok(operations::on_floats(operator, a, b)
                .ok_or_else(|| format!("Division by zero: {a:?} {plain} {b:?}"))?)
        };
        engine
            .register_fn(plain, divide)
            .register_fn(plain, move |a: i64, b: f64| divide(a as f64, b))
            .register_fn(plain, move |a: f64, b: i64| divide(a, b as f64))
            .register_fn(assigning, move |a: &mut f64, b: f64| divide(*a, b).map(|c| *a = c))
            .register_fn(assigning, move |a: &mut f64, b: i64| {
                divide(*a, b as f64).map(|c| *a = c)
            });
    }
}

/// Rhai's own join the two, so a column that was never given a type would sum to its digits.
fn refuse_sums_of_text<N: Clone + Send + Sync + 'static>(engine: &mut Engine) {
    let refuse = || -> Outcome<()> {
        let advice = "convert the text with parse_int or parse_float, or give its column a type";
        Err(format!("cannot add text and a number; {advice}. To join them, write `${{a}}${{b}}`")
            .into())
    };
    engine
        .register_fn("+", move |_: ImmutableString, _: N| refuse())
        .register_fn("+", move |_: N, _: ImmutableString| refuse())
        .register_fn("+=", move |_: &mut ImmutableString, _: N| refuse())
        .register_fn("+=", move |_: &mut N, _: ImmutableString| refuse());
}

fn register_functions(engine: &mut Engine) {
    let too_long = || convert::past_limit(format!("text is longer than {} MiB", MAX_TEXT >> 20));
    // Rhai's own work in place and give nothing, so `r.a = r.a.trim()` would lose the text.
    let replace = move |text: &str, old: &str, new: &str| -> Outcome<String> {
        operations::replace(text, old, new, MAX_TEXT).ok_or_else(too_long)
    };
    // Rhai's own never ends if the padding is empty, and takes no step meanwhile.
    let pad = move |text: &mut ImmutableString, length: i64, padding: &str| -> Outcome<()> {
        let lacking = usize::try_from(length).unwrap_or(0).saturating_sub(text.chars().count());
        if lacking > MAX_TEXT {
            return Err(too_long());
        } else if lacking > 0 && padding.is_empty() {
            return Err("cannot pad with empty text".into());
        }
        text.make_mut().extend(padding.chars().cycle().take(lacking));
        Ok(())
    };
    let awake = || -> Outcome<()> { Err("scripts cannot use `sleep`".into()) };
    engine
        .register_fn("trim", |text: ImmutableString| text.trim().to_owned())
        .register_fn("replace", replace)
        .register_fn("replace", move |text: &str, old: char, new: &str| {
            replace(text, &old.to_string(), new)
        })
        .register_fn("replace", move |text: &str, old: &str, new: char| {
            replace(text, old, &new.to_string())
        })
        .register_fn("replace", move |text: &str, old: char, new: char| {
            replace(text, &old.to_string(), &new.to_string())
        })
        .register_fn("pad", pad)
        .register_fn("to_int", |float: f64| -> Outcome<i64> {
            Ok(operations::truncate(float)
                .ok_or_else(|| format!("Integer overflow: to_int({float:?})"))?)
        })
        // A function pointer gets past the check at compile time.
        .register_fn("sleep", move |_: i64| awake())
        .register_fn("sleep", move |_: f64| awake());
}
