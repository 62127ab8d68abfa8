//! The struct of handles that adding the stage returns, and the `Stage` impl that makes it.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Generics, Ident, Type};

use crate::model::{Field, Kind, Shape, Stage};

fn ports_name(stage: &Stage<'_>) -> Ident {
    format_ident!("{}Ports", stage.input.ident)
}

fn ports<'a>(stage: &'a Stage<'_>) -> impl Iterator<Item = (usize, &'a Field<'a>, Shape<'a>)> {
    let shaped = |(index, field): (usize, &'a Field<'a>)| Some((index, field, field.shape?));
    stage.fields.iter().enumerate().filter_map(shaped).filter(|port| port.2.kind.is_port())
}

/// The name and item type of the input and of the output, if those are all that must be connected.
fn ends<'a>(stage: &'a Stage<'_>) -> Option<[(&'a Ident, &'a Type); 2]> {
    let required = ports(stage).filter(|(_, field, _)| field.option("optional").is_none());
    let (outputs, inputs): (Vec<_>, Vec<_>) =
        required.partition(|port| port.2.kind == Kind::Output);
    let only = |ports: &[(usize, &'a Field<'a>, Shape<'a>)]| match ports {
        [(_, field, shape)] if !shape.grouped => Some((field.name, shape.item?)),
        _ => None,
    };
    Some([only(&inputs)?, only(&outputs)?])
}

/// A port of that name has been reported.
fn has_address(stage: &Stage<'_>) -> bool {
    !stage.messages.is_empty() && ports(stage).all(|(_, field, _)| field.name != "address")
}

/// The input and any output of a stage that has no other ports.
pub fn keyable<'a>(stage: &'a Stage<'_>) -> Option<(&'a Field<'a>, Option<&'a Field<'a>>)> {
    let is_single = |kind| {
        let mut found = ports(stage).filter(move |port| port.2.kind == kind && !port.2.grouped);
        found.next().map(|port| port.1)
    };
    let (input, output) = (is_single(Kind::Input)?, is_single(Kind::Output));
    (ports(stage).count() == 1 + output.iter().len()).then_some((input, output))
}

pub fn handles(stage: &Stage<'_>) -> TokenStream {
    let syn::DeriveInput { vis, ident, generics, .. } = stage.input;
    let (impl_generics, type_generics, bounds) = generics.split_for_impl();
    let ports_name = ports_name(stage);
    let summary = format!("The ports of `{ident}`, as `Pipeline::add` returns them.");
    let fields = ports(stage).map(|(_, field, Shape { kind, grouped, item })| {
        let (name, docs) = (field.name, format!("The port `{}`.", field.name));
        let handle = match kind {
            Kind::Output => quote!(::teejoin::Flow<#item>),
            _ => quote!(::teejoin::Target<#item>),
        };
        let handle = if grouped { quote!(::std::vec::Vec<#handle>) } else { handle };
        quote!(#[doc = #docs] pub #name: #handle)
    });
    let ends = ends(stage).map(|[(input, taken), (output, sent)]| {
        quote! {
            #[automatically_derived]
            impl #impl_generics ::teejoin::Ends<#taken, #sent> for #ports_name #type_generics #bounds {
                fn into_ends(self) -> (::teejoin::Target<#taken>, ::teejoin::Flow<#sent>) {
                    (self.#input, self.#output)
                }
            }
        }
    });
    let address = has_address(stage).then(|| {
        quote! {
            /// Where to send its messages.
            pub address: ::teejoin::Address<#ident #type_generics>,
        }
    });
    let addressed = has_address(stage).then(|| quote! {
        #[automatically_derived]
        impl #impl_generics ::teejoin::__private::Addressed<#ident #type_generics> for #ports_name #type_generics #bounds {
            fn into_address(self) -> ::teejoin::Address<#ident #type_generics> {
                self.address
            }
        }
    });
    quote! {
        #addressed
        #ends

        #[doc = #summary]
        #[allow(dead_code)]
        #vis struct #ports_name #generics #bounds {
            #(#fields,)*
            #address
            __stage: ::teejoin::__private::StageRef,
            __types: ::core::marker::PhantomData<fn() -> #ident #type_generics>,
        }

        #[automatically_derived]
        impl #impl_generics ::teejoin::Configure for #ports_name #type_generics #bounds {
            fn __stage(&self) -> &::teejoin::__private::StageRef {
                &self.__stage
            }
        }
    }
}

pub fn stage_impl(stage: &Stage<'_>, generics: &Generics) -> TokenStream {
    let ident = &stage.input.ident;
    let (impl_generics, type_generics, bounds) = generics.split_for_impl();
    let ports_name = ports_name(stage);
    let unmarked_checks = super::unmarked_checks(stage);
    let address = has_address(stage).then(|| quote!(address: __ports.address(),));
    let fields = ports(stage).map(|(index, field, shape)| {
        let name = field.name;
        match (shape.kind, shape.grouped) {
            (Kind::Output, false) => quote!(#name: __ports.output(#index)),
            (Kind::Output, true) => quote!(#name: __ports.outputs(#index, self.#name.len())),
            (_, false) => quote!(#name: __ports.input(#index)),
            (_, true) => quote!(#name: __ports.inputs(#index, self.#name.len())),
        }
    });
    quote! {
        #[automatically_derived]
        impl #impl_generics ::teejoin::Stage for #ident #type_generics #bounds {
            type Ports = #ports_name #type_generics;

            fn __ports(&self, __ports: &::teejoin::__private::PortMaker<'_>) -> Self::Ports {
                #unmarked_checks
                #ports_name {
                    #(#fields,)*
                    #address
                    __stage: __ports.stage(),
                    __types: ::core::marker::PhantomData,
                }
            }
        }
    }
}
