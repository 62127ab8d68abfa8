//! The `Fields` derive.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Error, Expr, Field, Fields, Lit};

pub fn expand(input: &DeriveInput) -> syn::Result<TokenStream> {
    let (ty, why) = (&input.ident, "`Fields` is for a struct with named fields and no generics");
    let fields = match &input.data {
        Data::Struct(data)
            if matches!(data.fields, Fields::Named(_)) && input.generics.params.is_empty() =>
        {
            &data.fields
        }
        _ => return Err(Error::new_spanned(ty, why)),
    };
    let mut names = Vec::new();
    for field in fields {
        let name = name_of(field)?;
        if names.contains(&name) {
            return Err(Error::new_spanned(&field.ident, format!("two fields are named `{name}`")));
        }
        names.push(name);
    }
    let (members, types): (Vec<_>, Vec<_>) = fields.iter().map(|it| (&it.ident, &it.ty)).unzip();
    let values: Vec<_> = (0..names.len()).map(|index| format_ident!("__{index}")).collect();
    let (record, compiled, count) =
        (quote!(::teejoin::record), quote!(::teejoin::config::compiled), names.len());
    let numbers = 0..count;
    Ok(quote! {
        #[automatically_derived]
        impl #compiled::Fields for #ty {
            #[inline]
            fn __names() -> &'static #record::Names {
                static NAMES: ::std::sync::LazyLock<#record::Names> = ::std::sync::LazyLock::new(|| {
                    let names: [&str; #count] = [#(#names),*];
                    #record::Names::new(names).unwrap_or_default()
                });
                &NAMES
            }

            #[inline]
            fn __take(values: &mut [#record::Value]) -> ::core::option::Option<Self> {
                match values {
                    [#(#values),*] if true #(&& <#types as #compiled::FieldType>::__fits(#values))* => {
                        ::core::option::Option::Some(Self {
                            #(#members: #compiled::FieldType::__take(#values)?),*
                        })
                    }
                    _ => ::core::option::Option::None,
                }
            }

            #[inline(always)]
            fn __read(mut _cells: #compiled::__Cells<'_>) -> ::core::option::Option<Self> {
                ::core::option::Option::Some(Self {
                    #(#members: #compiled::FieldType::__read(&mut _cells, #numbers)?),*
                })
            }

            #[inline]
            fn __push(self, _values: &mut ::std::vec::Vec<#record::Value>) {
                #(_values.push(::core::convert::Into::into(self.#members));)*
            }

            #[inline]
            fn __footprint(&self) -> usize {
                0 #(+ #compiled::FieldType::__footprint(&self.#members))*
            }
        }
    })
}

fn name_of(field: &Field) -> syn::Result<String> {
    let Some(attribute) = field.attrs.iter().find(|it| it.path().is_ident("field")) else {
        return Ok(field.ident.iter().map(|ident| ident.unraw().to_string()).collect());
    };
    match &attribute.meta.require_name_value()?.value {
        Expr::Lit(syn::ExprLit { lit: Lit::Str(name), .. }) => Ok(name.value()),
        other => {
            Err(Error::new_spanned(other, "expected a name, as in `#[field = \"First name\"]`"))
        }
    }
}
