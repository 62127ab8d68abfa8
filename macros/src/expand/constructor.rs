//! The constructor of `#[stage(new)]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::Data;

use crate::model::Stage;

pub fn constructor(stage: &Stage<'_>) -> Option<TokenStream> {
    let syn::DeriveInput { vis, ident, generics, data, .. } = stage.input;
    let (name, Data::Struct(data)) = (stage.constructor.as_ref()?, data) else { return None };
    let (mut parameters, mut values) = (Vec::new(), Vec::new());
    for syn::Field { ident: field, ty, .. } in &data.fields {
        let is_given = stage.state.iter().any(|(it, is_default)| it.ident == *field && !is_default);
        let is_group = stage
            .fields
            .iter()
            .any(|it| it.declared.ident == *field && it.shape.is_some_and(|shape| shape.grouped));
        let (parameter, value) = match (is_given, is_group) {
            (true, _) => (Some(quote!(#field: #ty)), quote!(#field)),
            (_, true) => {
                (Some(quote!(#field: usize)), quote!(#field: ::teejoin::Group::new(#field)))
            }
            _ => (None, quote!(#field: ::core::default::Default::default())),
        };
        parameters.extend(parameter);
        values.push(value);
    }
    let (impl_generics, type_generics, bounds) = generics.split_for_impl();
    Some(quote! {
        impl #impl_generics #ident #type_generics #bounds {
            /// A stage with these values, and with ports that are yet to be connected.
            #[allow(clippy::too_many_arguments, clippy::new_without_default, clippy::type_complexity)]
            #vis fn #name(#(#parameters),*) -> Self {
                Self { #(#values),* }
            }
        }
    })
}
