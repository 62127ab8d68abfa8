//! Rhai itself: shut in, limited, and made strict where it would be silently wrong.

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use rhai::packages::{
    BasicArrayPackage, BasicBlobPackage, BasicMapPackage, BasicMathPackage, BitFieldPackage,
    CorePackage, LogicPackage, MoreStringPackage, Package,
};
use rhai::{
    AST, ASTNode, Array, Blob, Dynamic, Engine, EvalAltResult, Expr, FnPtr, ImmutableString, Map,
    Module, Position, Scope, Stmt,
};

use super::convert::{self, Converter, Meter, Outcome, describe};
use super::limits::{MAX_STEPS, MAX_TEXT, MAX_VARIABLES};
use super::record_type::{self, ScriptRecord};
use super::{
    Kind, ScriptError, Variables, check, digits, in_place, library, lists, time_limit, usage,
};
use crate::extend::HashSet;
use crate::record::{Record, Text, Value};

/// The bytes that one variable holds.
const MAX_HELD: usize = 64 << 20;
/// Rhai counts lines and columns in 16 bits.
const MAX_SOURCE: usize = 65_000;

pub(super) struct Interpreter {
    source: Box<str>,
    /// The script as it is written.
    pub ast: AST,
    /// An engine, and what that runs. It is large, and most scripts never need it.
    runnable: OnceLock<Box<(Engine, AST)>>,
    pub kind: Kind,
    pub converter: Converter,
    /// Where the last statement starts, which is the place of an error in the result.
    end: Position,
    pub max_time: Duration,
    /// The shared variables that it reads, each with the place of its name.
    pub variable_names: Vec<(Text, Position)>,
    pub variables: Arc<OnceLock<Variables>>,
}

impl Interpreter {
    pub fn compile(source: &str, kind: Kind) -> Result<Self, ScriptError> {
        if source.len() > MAX_SOURCE {
            let why = format!("the script is longer than {MAX_SOURCE} bytes");
            return Err(ScriptError::new(why, Position::START));
        }
        let ast = parse(&limited_engine(), source, kind)?;
        check::check(&ast)?;
        usage::follow(&ast, kind)?;
        let end = ast.statements().last().map_or(Position::START, Stmt::position);
        let mut literals = Vec::new();
        check::visit(&ast, |node| {
            if let ASTNode::Expr(Expr::Map(map, _)) = node {
                literals.push(map.0.iter().map(|(key, _)| key.name.as_str().into()).collect());
            }
            None
        })?;
        let (converter, runnable) = (Converter::new(literals), OnceLock::new());
        let (source, max_time) = (source.into(), time_limit::MAX_TIME);
        let (variable_names, variables) = (check::variables(&ast)?, Arc::default());
        Ok(Self {
            source,
            ast,
            runnable,
            kind,
            converter,
            end,
            max_time,
            variable_names,
            variables,
        })
    }

    fn prepare(&self) -> Result<(Engine, AST), ScriptError> {
        let Self { source, ast, kind, converter, .. } = self;
        let usage::Findings { calls, shared, slices } = usage::follow(ast, *kind)?;
        let (mut engine, mut runnable) = (limited_engine(), ast.clone());
        PACKAGES.iter().for_each(|package| _ = engine.register_global_module(Arc::clone(package)));
        if !calls.is_empty() {
            in_place::register(&mut engine, calls);
            runnable = parse(&engine, source, *kind)?;
        }
        if kind.may_write() {
            // Only `return` gives a result: a last `r.remove("flag")` must not drop the record.
            runnable.combine(parse(&engine, "()", *kind)?);
        }
        record_type::register(&mut engine, converter);
        library::register(&mut engine, converter);
        library::register_slices(&mut engine, slices);
        #[cfg(feature = "config")]
        library::register_added(&mut engine, converter, &self.variables);
        lists::register(&mut engine, converter);
        watch_variables(&mut engine, shared);
        Ok((engine, runnable))
    }

    /// Works on copies, which take the place of the record and the state if all goes well.
    #[inline(never)]
    pub fn run(
        &self,
        record: &mut Record,
        state: Option<&mut Record>,
    ) -> Result<Value, ScriptError> {
        let runnable = match self.runnable.get() {
            Some(runnable) => runnable,
            None => self.prepare().map(|new| self.runnable.get_or_init(|| new.into()))?,
        };
        digits::within(|| self.try_run(runnable, record, state))
            .map_err(|error| ScriptError::of_running(*error, self.end))
    }

    fn try_run(
        &self,
        (engine, runnable): &(Engine, AST),
        record: &mut Record,
        state: Option<&mut Record>,
    ) -> Outcome<Value> {
        let (mut scope, meter) = (Scope::new(), Meter::default());
        scope.push("r", ScriptRecord::new(record.clone(), &meter));
        if let Some(state) = &state {
            scope.push("state", ScriptRecord::new((**state).clone(), &meter));
        }
        let evaluate = || engine.eval_ast_with_scope(&mut scope, runnable);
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
        if self.kind.may_write() {
            // The old names are shared.
            let is_alike = changed.names() == record.names();
            *record =
                if is_alike { record.names().record(changed.into_parts().1) } else { changed };
        } else if changed != *record {
            return Err("this script cannot change `r`".into());
        }
        Ok(result)
    }
}

fn parse(engine: &Engine, source: &str, kind: Kind) -> Result<AST, ScriptError> {
    let mut scope = Scope::new();
    scope.push("r", ());
    if kind == Kind::Stateful {
        scope.push("state", ());
    }
    engine.compile_with_scope(&scope, source).map_err(ScriptError::of_parsing)
}

/// Those of Rhai's that scripts may use. None has a clock.
static PACKAGES: LazyLock<[Arc<Module>; 8]> = LazyLock::new(|| {
    [
        CorePackage::new().as_shared_module(),
        BitFieldPackage::new().as_shared_module(),
        LogicPackage::new().as_shared_module(),
        BasicMathPackage::new().as_shared_module(),
        BasicArrayPackage::new().as_shared_module(),
        BasicBlobPackage::new().as_shared_module(),
        BasicMapPackage::new().as_shared_module(),
        MoreStringPackage::new().as_shared_module(),
    ]
});

/// A raw engine has no modules to import and nowhere to print.
fn limited_engine() -> Engine {
    let mut engine = Engine::new_raw();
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
    engine
}

/// Closures get a copy of each variable that is not among those `shared`.
fn watch_variables(engine: &mut Engine, shared: HashSet<String>) {
    #[allow(deprecated, reason = "it only marks the hook as unstable, and Rhai is pinned")]
    engine.on_var(move |name, _, mut cx| {
        let Some(value) = cx.scope().get(name) else { return Ok(None) };
        if value.is_shared() && value.is_locked() {
            return Err(EvalAltResult::ErrorDataRace(name.into(), Position::NONE).into());
        }
        // Rhai copies and drops values by recursion, sets no limit on their depth, and does not
        // count what closures hold.
        if is_too_large(value, convert::MAX_DEPTH, &mut { MAX_HELD }) {
            return Err(convert::too_large());
        }
        // A shared variable is locked during a call on it, which `z.keys().map(|k| z[k])` would hit.
        if value.is_shared() && !shared.contains(name) {
            let copy = value.flatten_clone();
            let Some(variable) = cx.scope_mut().get_mut(name) else { return Ok(Some(copy)) };
            *variable = copy;
        }
        Ok(None)
    });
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
