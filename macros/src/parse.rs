//! Reads the attributes. Only their grammar is judged here; `check` judges their meaning.

use syn::parse::ParseStream;
use syn::{
    Attribute, Data, DeriveInput, Error, Fields, GenericArgument, Ident, Meta, PathArguments,
    Result, Token, Type,
};

use crate::model::{FIELD_ATTRIBUTES, Field, Kind, Message, Saved, Shape, Stage};

type Argument = (Ident, Option<Ident>);

pub fn stage<'a>(input: &'a DeriveInput, errors: &mut Vec<Error>) -> Stage<'a> {
    let (fields, unmarked, signals, messages, constructor, state, saved, hooks) =
        Default::default();
    let mut stage =
        Stage { input, fields, unmarked, signals, messages, constructor, state, saved, hooks };
    for attribute in &input.attrs {
        errors.extend(struct_attribute(attribute, &mut stage).err());
    }
    match &input.data {
        Data::Struct(data) if !matches!(data.fields, Fields::Unnamed(_)) => {
            for declared in &data.fields {
                let marks = declared.attrs.iter().filter(|it| it.path().is_ident("state"));
                if let Some(field) = field(declared, errors) {
                    let message = format!("a `#[{}]` is not saved: remove this", field.attribute);
                    errors.extend(marks.map(|mark| Error::new_spanned(mark, &message)));
                    stage.fields.push(field);
                    continue;
                }
                stage.unmarked.extend(shape(&declared.ty).map(|_| &declared.ty));
                stage.state.push((declared, declared.attrs.iter().any(is_default)));
                let parsed = marks.take(1).map(|mark| saved_field(declared, mark));
                stage.saved.extend(parsed.filter_map(|it| it.map_err(|it| errors.push(it)).ok()));
            }
        }
        _ => errors.push(Error::new_spanned(
            &input.ident,
            "a stage is a struct with named fields, such as `struct Print { #[input(on_line)] lines: Input<String> }`",
        )),
    }
    stage
}

fn struct_attribute(attribute: &Attribute, stage: &mut Stage<'_>) -> Result<()> {
    let Some(name) = attribute.path().get_ident() else { return Ok(()) };
    if name == "signal" {
        let signal = attribute.parse_args_with(|input: ParseStream<'_>| {
            let signal = input.parse()?;
            input.parse::<Token![,]>()?;
            let handler = input.parse()?;
            input.parse::<Option<Token![,]>>()?;
            Ok((signal, handler))
        });
        let usage = "name the signal's type and its handler: `#[signal(Flush, on_flush)]`";
        stage.signals.push(signal.map_err(|_| Error::new_spanned(attribute, usage))?);
    } else if name == "message" {
        let usage = "name the message's type, any reply's, and its handler: \
                     `#[message(Get -> u64, on_get)]`. Add `, later` if that takes a `Responder`";
        let message = attribute.parse_args_with(message);
        stage.messages.push(message.map_err(|_| Error::new_spanned(attribute, usage))?);
    } else if name == "stage" {
        for (key, handler) in arguments(attribute)? {
            if key == "new" {
                stage.constructor = Some(handler.unwrap_or(key));
                continue;
            }
            let usage = format!("name the hook and its method: `#[stage({key} = method)]`");
            let handler = handler.ok_or_else(|| Error::new_spanned(&key, usage))?;
            stage.hooks.push((key, handler));
        }
    } else if FIELD_ATTRIBUTES.iter().any(|known| name == known) {
        return Err(Error::new_spanned(name, format!("move `#[{name}]` to a field")));
    }
    Ok(())
}

fn message(input: ParseStream<'_>) -> Result<Message> {
    let ty = input.parse()?;
    let reply = if input.parse::<Option<Token![->]>>()?.is_some() {
        input.parse()?
    } else {
        syn::parse_quote!(())
    };
    input.parse::<Token![,]>()?;
    let mut words = input.parse_terminated(bare_name, Token![,])?.into_iter();
    match (words.next(), words.next(), words.next()) {
        (Some(handler), later, None) if later.as_ref().is_none_or(|word| word == "later") => {
            Ok(Message { ty, reply, handler, replies_later: later.is_some() })
        }
        _ => Err(input.error("expected a handler")),
    }
}

fn saved_field<'a>(field: &'a syn::Field, attribute: &Attribute) -> Result<Saved<'a>> {
    let mut saved = Saved { field, version: 1, migrate: None };
    if let Meta::List(_) = attribute.meta {
        attribute.parse_nested_meta(|option| {
            if option.path.is_ident("version") {
                saved.version = option.value()?.parse::<syn::LitInt>()?.base10_parse()?;
            } else if option.path.is_ident("migrate") {
                saved.migrate = Some(bare_name(option.value()?)?);
            } else {
                return Err(option.error("the options are `version = 2` and `migrate = function`"));
            }
            Ok(())
        })?;
    }
    Ok(saved)
}

/// `#[stage(default)]`.
fn is_default(attribute: &Attribute) -> bool {
    attribute.path().is_ident("stage")
        && attribute.parse_args::<Ident>().is_ok_and(|word| word == "default")
}

fn field<'a>(declared: &'a syn::Field, errors: &mut Vec<Error>) -> Option<Field<'a>> {
    let mut found: Option<Field<'a>> = None;
    for attribute in &declared.attrs {
        let Some(name) = attribute.path().get_ident() else { continue };
        if is_default(attribute) {
            continue;
        } else if name == "stage" || name == "signal" || name == "message" {
            errors.push(Error::new_spanned(name, format!("move `#[{name}]` above the struct")));
        } else if !FIELD_ATTRIBUTES.iter().any(|known| name == known) {
            continue;
        } else if let Some(first) = &found {
            let message = format!("this field is already `#[{}]`: remove one", first.attribute);
            errors.push(Error::new_spanned(name, message));
        } else {
            let parsed = arguments(attribute).map_err(|error| errors.push(error));
            let garbled = parsed.is_err();
            let mut options = parsed.unwrap_or_default();
            let has_handler = name != "output" && matches!(options.first(), Some((_, None)));
            found = Some(Field {
                name: declared.ident.as_ref()?,
                declared,
                attribute: name,
                shape: shape(&declared.ty),
                handler: has_handler.then(|| options.remove(0).0),
                options,
                garbled,
            });
        }
    }
    found
}

/// A list of `name` and `name = name`.
fn arguments(attribute: &Attribute) -> Result<Vec<Argument>> {
    if let Meta::Path(_) = attribute.meta {
        return Ok(Vec::new());
    }
    attribute.parse_args_with(|input: ParseStream<'_>| {
        Ok(input.parse_terminated(argument, Token![,])?.into_iter().collect())
    })
}

fn argument(input: ParseStream<'_>) -> Result<Argument> {
    let key = bare_name(input)?;
    let equals = input.parse::<Option<Token![=]>>()?;
    Ok((key, equals.map(|_| bare_name(input)).transpose()?))
}

fn bare_name(input: ParseStream<'_>) -> Result<Ident> {
    let usage = "write the bare name of a method, such as `on_item`: no quotes and no path";
    input.parse().map_err(|error| Error::new(error.span(), usage))
}

/// Recognises our types by name, since a derive cannot resolve them.
fn shape(ty: &Type) -> Option<Shape<'_>> {
    let segment = match ty {
        Type::Group(group) => return shape(&group.elem),
        Type::Path(path) => path.path.segments.last()?,
        _ => return None,
    };
    let item = match &segment.arguments {
        PathArguments::AngleBracketed(generics) => match generics.args.first() {
            Some(GenericArgument::Type(item)) => Some(item),
            _ => None,
        },
        _ => None,
    };
    let kind = match (segment.ident.to_string().as_str(), item) {
        ("Group", Some(port)) => {
            let port = shape(port).filter(|port| port.kind.is_port() && !port.grouped)?;
            return Some(Shape { grouped: true, ..port });
        }
        ("Input", Some(_)) => Kind::Input,
        ("Pull", Some(_)) => Kind::Pull,
        ("Output", Some(_)) => Kind::Output,
        ("Feed", Some(_)) => Kind::Feed,
        ("Tasks", Some(_)) => Kind::Tasks,
        ("Timer", None) => Kind::Timer,
        ("StageContext", None) => Kind::Context,
        ("Shared" | "SharedMut", Some(_)) => Kind::Variable,
        _ => return None,
    };
    Some(Shape { kind, grouped: false, item })
}
