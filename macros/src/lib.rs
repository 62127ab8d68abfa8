//! The derive of teejoin. Use it through the `teejoin` crate.

mod check;
mod expand;
mod model;
mod parse;

use proc_macro::TokenStream;
use syn::{DeriveInput, parse_macro_input};

/// Makes a struct a stage. The `Stage` trait's page lists the attributes.
#[proc_macro_derive(
    Stage,
    attributes(stage, state, signal, message, input, output, feed, tasks, timer, context, shared)
)]
pub fn derive_stage(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    let mut errors = Vec::new();
    let stage = parse::stage(&input, &mut errors);
    check::stage(&stage, &mut errors);
    // A faulty stage is expanded all the same, so that its users add no errors of their own.
    let mut tokens = expand::stage(&stage, errors.is_empty());
    tokens.extend(errors.iter().map(syn::Error::to_compile_error));
    tokens.into()
}
