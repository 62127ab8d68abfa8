//! Writes the code for a stage.

mod constructor;
mod dispatch;
mod ports;
mod state;

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Generics, parse_quote};

use crate::model::Stage;

/// Unless the stage is `sound`, only what its users need in order to type-check is written.
pub fn stage(stage: &Stage<'_>, sound: bool) -> TokenStream {
    let generics = bounded_generics(stage);
    let handles = ports::handles(stage);
    let stage_impl = ports::stage_impl(stage, &generics);
    let dispatch = dispatch::dispatch(stage, &generics, sound);
    let constructor = constructor::constructor(stage);
    quote! { #handles #constructor const _: () = {
            #stage_impl
            #dispatch
        };
    }
}

/// The struct's generics, with the bounds that every stage needs.
fn bounded_generics(stage: &Stage<'_>) -> Generics {
    let mut generics = stage.input.generics.clone();
    let bounds = &mut generics.make_where_clause().predicates;
    // `for<..>` defers a bound that is false, so it gives one error, where the stage is added.
    bounds.push(parse_quote!(for<'deferred> Self: ::core::marker::Send + 'static));
    let messages = stage.messages.iter().flat_map(|message| [&message.ty, &message.reply]);
    for item in stage.fields.iter().filter_map(|field| field.shape?.item).chain(messages) {
        bounds.push(parse_quote!(for<'deferred> #item: ::core::marker::Send + 'static));
    }
    generics
}

/// Fails to compile for each of our types that has no attribute.
fn unmarked_checks(stage: &Stage<'_>) -> TokenStream {
    let checks = stage.unmarked.iter().map(
        |ty| quote_spanned!(ty.span()=> ::teejoin::__private::Unmarked::<#ty>::check::<#ty>();),
    );
    quote! {
        #[allow(unused_imports)]
        use ::teejoin::__private::NotAPort as _;
        #(#checks)*
    }
}
