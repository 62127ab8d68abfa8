//! Judges a parsed stage. Each mistake gives one error, on the user's token, that names the fix.

use quote::ToTokens;
use syn::{Error, Result};

use crate::model::{Field, HOOKS, Kind, Stage};

pub fn stage(stage: &Stage<'_>, errors: &mut Vec<Error>) {
    let fields = stage.fields.iter().filter(|field| !field.garbled);
    errors.extend(fields.filter_map(|field| check_field(field).err()));

    if let Some(lifetime) = stage.input.generics.lifetimes().next() {
        let message = "a stage runs as a task and cannot borrow: own the data, or share an `Arc`";
        errors.push(Error::new_spanned(lifetime, message));
    }
    if let Some(second) = stage.fields.iter().filter(|field| field.attribute == "context").nth(1) {
        errors.push(Error::new_spanned(second.attribute, "a stage has one context: remove this"));
    }
    for (index, (key, value)) in stage.hooks.iter().enumerate() {
        if !HOOKS.iter().any(|hook| key == hook) {
            let message = format!("unknown hook `{key}`: use one of `{}`", HOOKS.join("`, `"));
            errors.push(Error::new_spanned(key, message));
        } else if key == "checkpoints" && value != "holds" {
            let message = "write `checkpoints = holds`, or `on_checkpoint = method`";
            errors.push(Error::new_spanned(value, message));
        } else if key == "on_restore" && !stage.saved.is_empty() {
            let message = "`#[state]` restores its fields itself: use `on_start`, or save by hand";
            errors.push(Error::new_spanned(key, message));
        } else if stage.hooks[..index].iter().any(|(earlier, _)| earlier == key) {
            errors.push(Error::new_spanned(key, format!("`{key}` is given twice: remove one")));
        }
    }
    let text = |signal: &syn::Type| signal.to_token_stream().to_string();
    for (index, (signal, _)) in stage.signals.iter().enumerate() {
        if stage.signals[..index].iter().any(|(earlier, _)| text(earlier) == text(signal)) {
            errors.push(Error::new_spanned(signal, "this signal has two handlers: remove one"));
        }
    }
    for (index, message) in stage.messages.iter().enumerate() {
        if stage.messages[..index].iter().any(|earlier| text(&earlier.ty) == text(&message.ty)) {
            errors
                .push(Error::new_spanned(&message.ty, "this message has two handlers: remove one"));
        }
    }
    let is_port = |field: &&Field<'_>| field.shape.is_some_and(|shape| shape.kind.is_port());
    let clash = stage.fields.iter().filter(is_port).find(|field| field.name == "address");
    if let Some(field) = clash.filter(|_| !stage.messages.is_empty()) {
        let message = "`address` is where the stage's messages go: give this port another name";
        errors.push(Error::new_spanned(field.name, message));
    }
}

fn check_field(field: &Field<'_>) -> Result<()> {
    let attribute = field.attribute;
    let Some(kind) = field.shape.map(|shape| shape.kind).filter(|k| attribute == k.attribute())
    else {
        let expected = match attribute.to_string().as_str() {
            "input" => "`Input<T>`, `Pull<T>` or a `Group` of either",
            "output" => "`Output<T>` or `Group<Output<T>>`",
            "feed" => "`Feed<T>`",
            "tasks" => "`Tasks<T>`",
            "timer" => "`Timer`",
            "shared" => "`Shared<D>` or `SharedMut<D>`",
            _ => "`StageContext`",
        };
        let message = format!("`#[{attribute}]` needs the type {expected}, written out by name");
        return Err(Error::new_spanned(&field.declared.ty, message));
    };
    check_handler(field, kind)?;
    check_options(field, kind)
}

fn check_handler(field: &Field<'_>, kind: Kind) -> Result<()> {
    let Field { attribute, name, .. } = field;
    let (token, message) = match (kind, &field.handler) {
        (Kind::Input, None) => (
            *attribute,
            format!("name the handler, as in `#[input(on_{name})]`, or make the field a `Pull`"),
        ),
        (Kind::Feed | Kind::Tasks | Kind::Timer, None) => {
            (*attribute, format!("name the handler, as in `#[{attribute}(on_{name})]`"))
        }
        (Kind::Pull, Some(handler)) => {
            (handler, "a `Pull` has no handler: write `#[input]`, or make it an `Input`".into())
        }
        (Kind::Context, Some(handler)) => (handler, "write `#[context]` with no arguments".into()),
        _ => return Ok(()),
    };
    Err(Error::new_spanned(token, message))
}

fn check_options(field: &Field<'_>, kind: Kind) -> Result<()> {
    let (known, usage): (&[(&str, bool)], _) = match kind {
        Kind::Input => (
            &[("on_end", true), ("priority", false), ("untimed", false), ("on_chunk", true)],
            "the options are `on_end = method`, `on_chunk = method`, `priority` and `untimed`",
        ),
        Kind::Feed => (
            &[("on_end", true), ("inner", false), ("on_chunk", true)],
            "the options are `on_end = method`, `on_chunk = method` and `inner`",
        ),
        Kind::Output if field.shape.is_some_and(|shape| shape.grouped) => {
            (&[("optional", false), ("any", false)], "the options are `optional` and `any`")
        }
        Kind::Output => (
            &[("optional", false), ("essential", false)],
            "the options are `optional` and `essential`",
        ),
        _ => (&[], "it takes no options"),
    };
    for (index, (key, value)) in field.options.iter().enumerate() {
        if !known.iter().any(|(name, valued)| key == name && *valued == value.is_some()) {
            let message = format!("`#[{}]` does not take this: {usage}", field.attribute);
            return Err(Error::new_spanned(key, message));
        }
        if field.options[..index].iter().any(|(earlier, _)| earlier == key) {
            return Err(Error::new_spanned(key, format!("`{key}` is given twice: remove one")));
        }
    }
    Ok(())
}
