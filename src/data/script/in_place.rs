//! Methods that change their receiver and give nothing, in scripts that use their result.
//!
//! Such a call is given another name while the script is parsed a second time, so that every place
//! in the script stays what it was. The function of that name calls Rhai's own.

use std::any::TypeId;

use rhai::{Array, BinaryExpr, Dynamic, Engine, Expr, FnPtr, NativeCallContext, Position, Token};

use super::chain::{Link, chain};
use super::convert::Outcome;
use crate::extend::HashMap;

/// Whether Rhai's method changes its receiver and gives nothing. `remove` does so only for text.
pub(super) fn gives_nothing(name: &str) -> bool {
    const NAMES: &str = "append chop clear crop dedup fill_with insert make_lower make_upper mixin \
        pad push remove reverse set set_bit set_bits set_tag sort sort_by sort_desc splice truncate \
        write_ascii write_be write_le write_utf8";
    NAMES.split(' ').any(|known| known == name)
}

/// Whether Rhai's method changes its receiver and gives what it took out.
pub(super) fn takes_out(name: &str) -> bool {
    matches!(name, "drain" | "pop" | "remove" | "retain" | "shift" | "take")
}

/// The place of the call in `x = x.pop()` and its kin, which reads as if it gave what is left.
pub(super) fn reassignment(sides: &BinaryExpr) -> Option<Position> {
    let ((Expr::Variable(to, ..), place), (Expr::Variable(from, ..), links)) =
        (chain(&sides.lhs), chain(&sides.rhs))
    else {
        return None;
    };
    let (&Link::Method(name, _, at), receiver) = links.split_last()? else { return None };
    let is_same = |pair| matches!(pair, (&Link::Name(a), &Link::Name(b)) if a == b);
    let is_own =
        to.1 == from.1 && place.len() == receiver.len() && place.iter().zip(receiver).all(is_same);
    // `r = r.remove("body")` unwraps a record.
    (is_own && takes_out(name) && !(place.is_empty() && to.1 == "r")).then_some(at)
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Meaning {
    /// It gives a changed copy.
    Copy,
    /// It changes the receiver and gives that too, for a caller that may want either.
    Both,
    /// It is a [`reassignment`], which only `remove` on text can be.
    Reassigned,
    /// `for_each` gives its closure each item, where Rhai's gives only the index.
    Items,
}

pub(super) struct Call {
    pub name: String,
    /// With the receiver.
    pub arguments: usize,
    pub meaning: Meaning,
}

/// Has the engine give these calls their meaning, in what it parses from now on.
pub(super) fn register(engine: &mut Engine, calls: HashMap<Position, Call>) {
    let mut names = HashMap::default();
    for (at, Call { name, arguments, meaning }) in calls {
        let renamed = format!("{name}${meaning:?}");
        let types = vec![TypeId::of::<Dynamic>(); arguments];
        engine.register_raw_fn(&*renamed, types, move |cx, arguments| match meaning {
            Meaning::Items => for_each(&cx, arguments),
            _ => give(&cx, &name, meaning, arguments),
        });
        names.insert(at, renamed);
    }
    #[allow(deprecated, reason = "it only marks the hook as unstable, and Rhai is pinned")]
    engine.on_parse_token(move |token, at, _| match (token, names.get(&at)) {
        (Token::Identifier(_), Some(name)) => Token::Identifier(Box::new(name.as_str().into())),
        (token, _) => token,
    });
}

fn give(
    cx: &NativeCallContext<'_>,
    name: &str,
    meaning: Meaning,
    arguments: &mut [&mut Dynamic],
) -> Outcome<Dynamic> {
    if takes_out(name) && !(name == "remove" && arguments[0].is_string()) {
        if matches!(meaning, Meaning::Reassigned) {
            let why = "gives what it takes out, not what is left; call it without assigning";
            return Err(format!("`{name}` {why}").into());
        }
        return cx.call_native_fn_raw(name, true, arguments);
    }
    let mut changed = arguments[0].flatten_clone();
    let rest = arguments[1..].iter_mut().map(|argument| &mut **argument);
    drop(cx.call_native_fn_raw(
        name,
        true,
        &mut Vec::from_iter([&mut changed].into_iter().chain(rest)),
    )?);
    if matches!(meaning, Meaning::Both) {
        *arguments[0] = changed.clone();
    }
    Ok(changed)
}

fn for_each(cx: &NativeCallContext<'_>, arguments: &mut [&mut Dynamic]) -> Outcome<Dynamic> {
    let list = arguments[0].flatten_clone().try_cast::<Array>();
    let function = arguments[1].flatten_clone().try_cast::<FnPtr>();
    let Some((list, function)) = list.zip(function) else {
        return cx.call_native_fn_raw("for_each", true, arguments);
    };
    for (index, mut item) in (0_i64..).zip(list) {
        let (item, index) = (Some(&mut item), [index.into()]);
        drop(function.call_raw_with_extra_args("for_each", cx, item, [], index, Some(0))?);
    }
    Ok(Dynamic::UNIT)
}
