//! Saving and restoring the fields that have `#[state]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use crate::model::{Saved, Stage};

/// The arms of `Dispatch::run`.
pub fn arms(stage: &Stage<'_>) -> Option<TokenStream> {
    let (mut saves, mut loads) = (Vec::new(), Vec::new());
    for Saved { field, version, migrate } in &stage.saved {
        let ident = field.ident.as_ref()?;
        let name = ident.unraw().to_string();
        let migrate = migrate.as_ref().map_or(quote!(None), |it| quote!(Some(Self::#it)));
        let place = quote_spanned!(field.ty.span()=> &mut self.#ident);
        saves.push(quote!(__fields.field(#name, #version, #place)?;));
        loads.push(
            quote!(__fields.field(#name, #version, #place, ::core::option::Option::#migrate)?;),
        );
    }
    (!saves.is_empty()).then(|| {
        quote! {
            __teejoin::Call::SaveFields(__checkpoint) => {
                let mut __fields = __teejoin::FieldWriter::new(__checkpoint);
                #(#saves)*
                __fields.finish()?;
            }
            __teejoin::Call::LoadFields(__saved) => {
                let mut __fields = __teejoin::FieldReader::new(__saved)?;
                #(#loads)*
                __fields.finish()?;
            }
        }
    })
}
